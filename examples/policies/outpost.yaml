# yaml-language-server: $schema=../../policyfile/policy.schema.json
#
# Hookdeck Outpost's defaults, with ALERT_AUTO_DISABLE_DESTINATION=true. Outpost does not disable by
# default; for that, write `disable_after: never`. From https://github.com/hookdeck/outpost:
# - internal/config/config.go (commit 002aa40): 10 retries, from 30 seconds with base 2; a 5-second
#   timeout; and the disable at 100 consecutive failures.
# - internal/backoff/backoff.go (commit 5d883d3): the first retry waits one interval, with neither
#   jitter nor a maximum.
#
# Open points:
# - The configuration says "consecutive delivery failures". We read that as failed attempts, since
#   it has a separate alert for exhausted retries.
# - Neither file has a rule for a particular status or for Retry-After, so there is none here.
policy:
  schedule: {attempts: 11, initial: 30s, factor: 2}
  timeout: 5s
  streak_counts: attempts
  disable_after: 100

expect:
  attempts: 11
  disable_after: 100
  window: 8h31m30s

scenarios:
  - name: 100 failed first attempts disable the endpoint before any retry
    traffic: {burst: 150}
    receiver: dead
    expect:
      disabled_within: 1s
      dropped: 150

  - name: 99 failed attempts do not disable
    traffic: {burst: 9}
    receiver: dead
    expect:
      disabled: never
      exhausted: 9
