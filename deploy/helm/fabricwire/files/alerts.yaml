# Prometheus alert rules. They expect a node label on the targets, as the PodMonitor gives.
groups:
  - name: fabricwire
    rules:
      - alert: FabricwireHolderIdle
        # Through the holder metric, since a shared device's counters name no pod. A subnet manager's polling moves a few bytes
        # on an idle InfiniBand port. TCP over IPoIB counts as the card's traffic, and so is not found.
        expr: |
          sum by (node, holder_namespace, holder_pod) (
            fabricwire_device_holder{type=~"efa|roce"} * on (instance, device) group_left ()
            sum by (instance, device) (rate(fabricwire_port_transmit_bytes_total[10m]) + rate(fabricwire_port_receive_bytes_total[10m]))
            or
            fabricwire_device_holder{type="infiniband"} * on (instance, device) group_left ()
            (sum by (instance, device) (rate(fabricwire_port_transmit_bytes_total[10m]) + rate(fabricwire_port_receive_bytes_total[10m])) > bool 8192)
          ) == 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.holder_namespace }}/{{ $labels.holder_pod }} holds cards that move no data. If it spans nodes, it is probably using TCP: run fabricwire check in it.'
      - alert: FabricwireDeviceUnhealthy
        # Whoever cordoned a card knows of it.
        expr: max by (node, device, reason) (fabricwire_device_unhealthy{reason!="link-degraded"}) == 1 unless on (node, device) fabricwire_device_cordoned
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.device }} on {{ $labels.node }} is unhealthy ({{ $labels.reason }}): run fabricwire doctor there.'
      - alert: FabricwireLinkDegraded
        expr: max by (node, device) (fabricwire_device_degraded) == 1 unless on (node, device) fabricwire_device_cordoned
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'The link of {{ $labels.device }} on {{ $labels.node }} is degraded, and slows any job that has it: fabricwire status says why, and fabricwire cordon takes it out.'
      - alert: FabricwireLongCordon
        # The range bridges a restart of the driver, which would start the day again.
        expr: count by (node) (max by (node, device) (max_over_time(fabricwire_device_cordoned[15m])))
        for: 24h
        labels: {severity: info}
        annotations:
          summary: '{{ $labels.node }} has had cordoned cards for a day, now {{ $value }}: fabricwire status gives the reasons, and fabricwire uncordon returns them.'
      - alert: FabricwireDriverDown
        expr: max by (node) (up{job=~".*fabricwire.*"}) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: 'The driver on {{ $labels.node }} does not answer: run fabricwire status.'
      - alert: FabricwireDriverNotReady
        expr: max by (node) (fabricwire_ready) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: 'No pod can get devices on {{ $labels.node }}: run fabricwire doctor there.'
      - alert: FabricwireNRIDisconnected
        expr: max by (node) (fabricwire_nri_connected) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'Containers that start on {{ $labels.node }} may wait, or have a low memlock limit under kubectl exec: run fabricwire doctor there.'
      - alert: FabricwireHoldersUnnamed
        expr: max by (node) (fabricwire_holders_named) == 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: 'The scrapes of {{ $labels.node }} lack the token, so no metric or alert names a pod: see docs/nodes.md.'
      - alert: FabricwireNRISlow
        expr: histogram_quantile(0.99, sum by (node, le) (rate(fabricwire_nri_duration_seconds_bucket[10m]))) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'The NRI plugin on {{ $labels.node }} is near the 2 s after which the runtime skips it: give it more CPU.'
      - alert: FabricwireRefusingPods
        expr: sum by (node) (rate(fabricwire_prepare_errors_total[10m]) + rate(fabricwire_nri_errors_total[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The driver on {{ $labels.node }} keeps refusing claims or containers: the pods' Events say why."
      - alert: FabricwirePeersUnresponsive
        # Linux 6.12's own efa driver lacks the first counter. There the sign is a node that sends and receives nothing back.
        expr: |
          sum by (node) (rate(fabricwire_port_unresponsive_remote_events_total[5m])) > 0
          or (
            sum by (node) (rate(fabricwire_port_transmit_bytes_total{type="efa"}[5m])) > 0
            and sum by (node) (rate(fabricwire_port_receive_bytes_total{type="efa"}[5m])) == 0
            unless on (node) fabricwire_port_unresponsive_remote_events_total
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'EFAs on {{ $labels.node }} get no answer from peers: check the security group and the zone.'
      - alert: FabricwireLinkFlapping
        expr: sum by (node, device) (increase(fabricwire_port_link_downs_total[30m])) > 2
        labels: {severity: warning}
        annotations:
          summary: 'The link of {{ $labels.device }} on {{ $labels.node }} keeps going down: check its cable.'
      - alert: FabricwireCountersStalled
        expr: max by (node, device) (fabricwire_device_counters_stalled) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.device }} on {{ $labels.node }} does not answer for its counters: look for its errors in dmesg.'
