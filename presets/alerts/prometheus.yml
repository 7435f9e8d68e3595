# Alert rules for the metrics of `caravan monitor`. A rule that sets no severity takes its metric's.
groups:
  - name: caravan
    rules:
      - alert: CaravanXid
        expr: caravan_xid_errors > 0
        annotations:
          summary: "{{ $labels.subject }} has Xid {{ $labels.code }}: {{ $labels.cause }}"
      - alert: CaravanNvswitch
        expr: caravan_alerts{kind="xid", subject=~"NVSwitch.*"}
        annotations:
          summary: "{{ $labels.subject }} has an SXid in the kernel's log"
      - alert: CaravanThrottling
        expr: caravan_gpu_throttled{reason=~"hw_.*|sw_thermal_slowdown"}
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.host }} GPU {{ $labels.gpu }} is throttled: {{ $labels.reason }}"
      - alert: CaravanEcc
        expr: caravan_alerts{kind="ecc"}
        annotations:
          summary: "{{ $labels.subject }} has ECC errors, or bad memory that is not remapped"
      - alert: CaravanDriver
        expr: caravan_alerts{kind="driver"}
        annotations:
          summary: "{{ $labels.subject }} is lost, needs a reset, or has a fault in the kernel's log"
      - alert: CaravanTemperature
        expr: caravan_alerts{kind="temperature"}
        for: 5m
        annotations:
          summary: "{{ $labels.subject }} is too hot"
      - alert: CaravanPcie
        expr: caravan_alerts{kind="pcie"}
        for: 5m
        annotations:
          summary: "{{ $labels.subject }} has a PCIe link that is narrower than it can be"
      - alert: CaravanNvlink
        expr: caravan_alerts{kind="nvlink"}
        for: 1m
        annotations:
          summary: "{{ $labels.subject }} has an NVLink that is down or slow"
      - alert: CaravanUnproductive
        expr: caravan_alerts{kind="unproductive"}
        for: 10m
        annotations:
          summary: "{{ $labels.subject }} is busy, but does little useful work"
      - alert: CaravanSlowdown
        expr: caravan_alerts{kind="slowdown"}
        for: 10m
        annotations:
          summary: "{{ $labels.subject }} takes a quarter longer for a step than it did"
      - alert: CaravanStalled
        expr: caravan_alerts{kind="stalled"}
        annotations:
          summary: "{{ $labels.subject }} makes no steps: it hangs, or was killed"
      - alert: CaravanFailures
        expr: caravan_alerts{kind="failures"}
        annotations:
          summary: "{{ $labels.subject }} has failed, or cannot save its checkpoints"
      - alert: CaravanLoss
        expr: caravan_alerts{kind="loss"}
        annotations:
          summary: "{{ $labels.subject }} has a loss that is not finite, or that spiked and has not recovered"
      - alert: CaravanExperts
        expr: caravan_alerts{kind="experts"}
        annotations:
          summary: "{{ $labels.subject }} has experts that get almost no tokens"
      - alert: CaravanSource
        expr: caravan_alerts{kind="source"}
        for: 5m
        annotations:
          summary: "{{ $labels.subject }} cannot be read any more, so the readings are old"
      - alert: CaravanStraggler
        expr: caravan_job_straggler_lag_seconds > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Rank {{ $labels.rank }} of {{ $labels.run }} is {{ $value | humanizeDuration }} behind in each step"
      - alert: CaravanMonitorStuck
        expr: time() - caravan_monitor_last_look_timestamp_seconds > 600
        labels:
          severity: critical
        annotations:
          summary: "The monitor has not looked for ten minutes; a driver or a file system may hang"
