# The default policy, and its expectations. Check it with: hookretry check examples/policy.yaml
policy:
  schedule: [0s, 1m, 5m, 30m, 2h, 10h]
  timeout: 10s
  disable_after: 50

expect:
  attempts: 6
  disable_after: 50
  window: {min: 12h, max: 13h}
  worst_case_window: 13h
  survives_outage: 12h

scenarios:
  - name: an endpoint that goes down is disabled
    duration: 2d
    traffic: {per_hour: 100}
    receiver: {down: {from: 1d}}
    expect:
      time_to_disable: 14h

  - name: a flaky endpoint stays enabled
    duration: 30d
    seeds: 3
    traffic: {per_hour: 100, random: true}
    receiver: {failure_rate: 20%}
    expect:
      disabled: never
      lost_share: {max: 0.1%}
      delivery_time_p99: {max: 10m}

  - name: a 12-hour outage loses nothing
    duration: 1d
    traffic: {per_hour: 1000}
    receiver: {down: {from: 1h, until: 13h}, latency: 200ms}
    expect:
      lost: 0
