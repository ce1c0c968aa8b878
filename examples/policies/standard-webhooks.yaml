# yaml-language-server: $schema=../../policyfile/policy.schema.json
#
# The recommendations of the Standard Webhooks specification, from spec/standard-webhooks.md in
# https://github.com/standard-webhooks/standard-webhooks (commit 03f5f8c): its example schedule, and
# the disable on 410 Gone.
#
# The specification recommends the lines marked "our value" without fixing a number. It also
# recommends throttling after 429, 502 and 504, which a policy cannot express.
policy:
  schedule: [0s, 5s, 5m, 30m, 2h, 5h, 10h, 14h, 20h, 24h]
  disable_on_gone: true
  timeout: 15s               # our value, from its range of 15 to 30 seconds
  jitter: 10%                # our value
  max_retry_after: 24h       # our value: the longest wait of the schedule
  disable_after_failing: 5d  # our value

expect:
  attempts: 10
  window: {min: 68h, max: 83h9m}  # its 75:35:05, with 10% of jitter either way

scenarios:
  - name: 410 disables the endpoint
    traffic: {burst: 1}
    receiver: {script: [410]}
    expect:
      disabled: 1

  - name: a 2-day outage loses nothing
    duration: 3d
    traffic: {per_hour: 10}
    receiver: {down: {until: 2d}}
    expect:
      lost: 0
