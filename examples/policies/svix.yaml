# yaml-language-server: $schema=../../policyfile/policy.schema.json
#
# The hosted Svix service, from https://docs.svix.com/retries: the eight waits, each from the
# previous failure; the 15-second timeout; and the disable after 5 days in which every attempt fails.
#
# Differences and open points:
# - Svix starts counting the 5 days only after several deliveries have failed, 12 to 24 hours apart.
#   Here they count from the first failed attempt, so the disable can come earlier.
# - A receiver can stop Svix's retries with the header `webhook-delivery: abort-message`. A policy
#   cannot express that.
# - The schedule is published without jitter, Retry-After or a rule for 410, so they are off here.
policy:
  schedule: [0s, 5s, 5m, 30m, 2h, 5h, 10h, 10h]
  timeout: 15s
  disable_after_failing: 5d

expect:
  attempts: 8
  window: 27h35m5s

scenarios:
  - name: the fourth attempt comes after 35m5s, as in the source's example
    traffic: {burst: 1}
    receiver: {script: [500, 500, 500, 200]}
    expect:
      delivered: 1
      latency_p50: 35m5s

  - name: a dead endpoint is disabled after 5 days
    duration: 6d
    traffic: {per_hour: 10}
    receiver: dead
    expect:
      disabled_within: {min: 5d, max: 5d1h}

  - name: a 4-day outage does not disable
    duration: 6d
    traffic: {per_hour: 10}
    receiver: {down: {until: 4d}}
    expect:
      disabled: never
