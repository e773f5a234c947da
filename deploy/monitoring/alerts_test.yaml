# Run with: promtool test rules alerts_test.yaml
# In each test, node or pod "bad" must fire and the others must not.
rule_files: [alerts.yaml]
tests:
  - name: a holder whose EFAs move no bytes
    interval: 1m
    input_series:
      - {series: 'fabricwire_device_holder{instance="a", node="a", type="efa", device="d0", holder_namespace="ml", holder_pod="bad"}', values: 1+0x40}
      - {series: 'fabricwire_port_transmit_bytes_total{instance="a", device="d0", holder_pod="bad"}', values: 9000+0x40}
      - {series: 'fabricwire_port_receive_bytes_total{instance="a", device="d0", holder_pod="bad"}', values: 9000+0x40}
      # On another node under the same device name, a pod that only receives, on one of its two EFAs.
      - {series: 'fabricwire_device_holder{instance="b", node="b", type="efa", device="d0", holder_namespace="ml", holder_pod="busy"}', values: 1+0x40}
      - {series: 'fabricwire_device_holder{instance="b", node="b", type="efa", device="d1", holder_namespace="ml", holder_pod="busy"}', values: 1+0x40}
      - {series: 'fabricwire_port_transmit_bytes_total{instance="b", device="d0"}', values: 0+0x40}
      - {series: 'fabricwire_port_receive_bytes_total{instance="b", device="d0"}', values: 0+500x40}
      - {series: 'fabricwire_port_transmit_bytes_total{instance="b", device="d1"}', values: 0+0x40}
      - {series: 'fabricwire_port_receive_bytes_total{instance="b", device="d1"}', values: 0+0x40}
      # An idle EFA that nobody holds.
      - {series: 'fabricwire_port_transmit_bytes_total{instance="a", device="d1"}', values: 0+0x40}
      - {series: 'fabricwire_port_receive_bytes_total{instance="a", device="d1"}', values: 0+0x40}
    alert_rule_test:
      - {alertname: FabricwireHolderIdle, eval_time: 15m, exp_alerts: []}
      - alertname: FabricwireHolderIdle
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, holder_namespace: ml, holder_pod: bad}
            exp_annotations: {summary: 'ml/bad holds cards that move no data. If it spans nodes, it is probably using TCP: run fabricwire check in it.'}

  - name: holders of InfiniBand and RoCE cards
    interval: 1m
    input_series:
      # The subnet manager polls both InfiniBand ports, at 100 bytes a second.
      - {series: 'fabricwire_device_holder{instance="a", node="a", type="infiniband", device="d0", holder_namespace="ib", holder_pod="bad"}', values: 1+0x40}
      - {series: 'fabricwire_port_transmit_bytes_total{instance="a", device="d0"}', values: 0+6000x40}
      - {series: 'fabricwire_port_receive_bytes_total{instance="a", device="d0"}', values: 0+6000x40}
      - {series: 'fabricwire_device_holder{instance="a", node="a", type="infiniband", device="d1", holder_namespace="ib", holder_pod="busy"}', values: 1+0x40}
      - {series: 'fabricwire_port_transmit_bytes_total{instance="a", device="d1"}', values: 0+60000000x40}
      - {series: 'fabricwire_port_receive_bytes_total{instance="a", device="d1"}', values: 0+6000x40}
      - {series: 'fabricwire_device_holder{instance="a", node="a", type="roce", device="d2", holder_namespace="roce", holder_pod="bad"}', values: 1+0x40}
      - {series: 'fabricwire_port_transmit_bytes_total{instance="a", device="d2"}', values: 70+0x40}
      - {series: 'fabricwire_port_receive_bytes_total{instance="a", device="d2"}', values: 70+0x40}
      # A pod whose RoCE card is idle while its InfiniBand card works, and one whose card counts no bytes, as under soft-RoCE.
      - {series: 'fabricwire_device_holder{instance="a", node="a", type="roce", device="d2", holder_namespace="ib", holder_pod="busy"}', values: 1+0x40}
      - {series: 'fabricwire_device_holder{instance="a", node="a", type="roce", device="d3", holder_namespace="roce", holder_pod="soft"}', values: 1+0x40}
    alert_rule_test:
      - alertname: FabricwireHolderIdle
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, holder_namespace: ib, holder_pod: bad}
            exp_annotations: {summary: 'ib/bad holds cards that move no data. If it spans nodes, it is probably using TCP: run fabricwire check in it.'}
          - exp_labels: {severity: warning, node: a, holder_namespace: roce, holder_pod: bad}
            exp_annotations: {summary: 'roce/bad holds cards that move no data. If it spans nodes, it is probably using TCP: run fabricwire check in it.'}

  - name: a degraded link fires once, even if it is withheld, and a cordon silences a card
    interval: 1m
    input_series:
      - {series: 'fabricwire_device_degraded{node="bad", device="d0"}', values: 1+0x30}
      - {series: 'fabricwire_device_unhealthy{node="bad", device="d0", reason="link-degraded"}', values: 1+0x30}
      - {series: 'fabricwire_device_degraded{node="good", device="d0"}', values: _x19 1 1 stale}
      - {series: 'fabricwire_device_degraded{node="known", device="d0"}', values: 1+0x30}
      - {series: 'fabricwire_device_unhealthy{node="known", device="d0", reason="port-down"}', values: 1+0x30}
      - {series: 'fabricwire_device_cordoned{node="known", device="d0", reason="new cable"}', values: 1+0x30}
    alert_rule_test:
      - {alertname: FabricwireDeviceUnhealthy, eval_time: 20m, exp_alerts: []}
      - alertname: FabricwireLinkDegraded
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, node: bad, device: d0}
            exp_annotations: {summary: 'The link of d0 on bad is degraded, and slows any job that has it: fabricwire status says why, and fabricwire cordon takes it out.'}

  - name: cordons, with a restart of the driver on the bad node
    interval: 5m
    input_series:
      - {series: 'fabricwire_device_cordoned{node="bad", instance="old", device="d0", reason="cable"}', values: 1+0x100 stale}
      - {series: 'fabricwire_device_cordoned{node="bad", instance="new", device="d0", reason="cable"}', values: _x102 1+0x200}
      - {series: 'fabricwire_device_cordoned{node="good", device="d0", reason="cable"}', values: _x200 1+0x100}
    alert_rule_test:
      - alertname: FabricwireLongCordon
        eval_time: 24h30m
        exp_alerts:
          - exp_labels: {severity: info, node: bad}
            exp_annotations: {summary: 'bad has had cordoned cards for a day, now 1: fabricwire status gives the reasons, and fabricwire uncordon returns them.'}

  - name: the driver, with a roll-out on the good node
    interval: 1m
    input_series:
      - {series: 'up{job="fabricwire/fabricwire", node="bad"}', values: 0+0x30}
      - {series: 'up{job="fabricwire/fabricwire", node="good"}', values: 1+0x20 0 0 1+0x10}
      - {series: 'up{job="other", node="other"}', values: 0+0x30}
      - {series: 'fabricwire_ready{node="bad"}', values: 0+0x30}
      - {series: 'fabricwire_ready{node="good"}', values: 1+0x20 0 0 1+0x10}
      - {series: 'fabricwire_nri_connected{node="bad"}', values: 0+0x30}
      - {series: 'fabricwire_nri_connected{node="good"}', values: 1+0x20 0 0 1+0x10}
      - {series: 'fabricwire_holders_named{node="bad"}', values: 0+0x30}
      - {series: 'fabricwire_holders_named{node="good"}', values: 1+0x20 0 0 1+0x10}
      - {series: 'fabricwire_prepare_errors_total{node="bad"}', values: 0+1x30}
      - {series: 'fabricwire_nri_errors_total{node="bad"}', values: 0+0x30}
      - {series: 'fabricwire_prepare_errors_total{node="good"}', values: 0+0x18 1+0x12}
      - {series: 'fabricwire_nri_errors_total{node="good"}', values: 0+0x30}
      - {series: 'fabricwire_nri_duration_seconds_bucket{node="bad", le="1"}', values: 0+1x30}
      - {series: 'fabricwire_nri_duration_seconds_bucket{node="bad", le="2"}', values: 0+2x30}
      - {series: 'fabricwire_nri_duration_seconds_bucket{node="bad", le="+Inf"}', values: 0+2x30}
      - {series: 'fabricwire_nri_duration_seconds_bucket{node="good", le="1"}', values: 0+2x30}
      - {series: 'fabricwire_nri_duration_seconds_bucket{node="good", le="+Inf"}', values: 0+2x30}
    alert_rule_test:
      - alertname: FabricwireDriverDown
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: critical, node: bad}
            exp_annotations: {summary: 'The driver on bad does not answer: run fabricwire status.'}
      - alertname: FabricwireDriverNotReady
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: critical, node: bad}
            exp_annotations: {summary: 'No pod can get devices on bad: run fabricwire doctor there.'}
      - alertname: FabricwireNRIDisconnected
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: warning, node: bad}
            exp_annotations: {summary: 'Containers that start on bad may wait, or have a low memlock limit under kubectl exec: run fabricwire doctor there.'}
      - alertname: FabricwireHoldersUnnamed
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: info, node: bad}
            exp_annotations: {summary: 'The scrapes of bad lack the token, so no metric or alert names a pod: see docs/nodes.md.'}
      - alertname: FabricwireNRISlow
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: warning, node: bad}
            exp_annotations: {summary: 'The NRI plugin on bad is near the 2 s after which the runtime skips it: give it more CPU.'}
      - alertname: FabricwireRefusingPods
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: warning, node: bad}
            exp_annotations: {summary: "The driver on bad keeps refusing claims or containers: the pods' Events say why."}

  - name: a driver that counts no unresponsive peers
    interval: 1m
    input_series:
      - {series: 'fabricwire_port_transmit_bytes_total{node="cut-off", device="d0", type="efa"}', values: 0+900x30}
      - {series: 'fabricwire_port_receive_bytes_total{node="cut-off", device="d0", type="efa"}', values: 70+0x30}
      - {series: 'fabricwire_port_transmit_bytes_total{node="answered", device="d0", type="efa"}', values: 0+900x30}
      - {series: 'fabricwire_port_receive_bytes_total{node="answered", device="d0", type="efa"}', values: 0+0x30}
      - {series: 'fabricwire_port_receive_bytes_total{node="answered", device="d1", type="efa"}', values: 0+9x30}
      - {series: 'fabricwire_port_transmit_bytes_total{node="idle", device="d0", type="efa"}', values: 70+0x30}
      - {series: 'fabricwire_port_receive_bytes_total{node="idle", device="d0", type="efa"}', values: 70+0x30}
      - {series: 'fabricwire_port_transmit_bytes_total{node="counts", device="d0", type="efa"}', values: 0+900x30}
      - {series: 'fabricwire_port_receive_bytes_total{node="counts", device="d0", type="efa"}', values: 0+0x30}
      - {series: 'fabricwire_port_unresponsive_remote_events_total{node="counts", device="d0", type="efa"}', values: 0+0x30}
    alert_rule_test:
      - alertname: FabricwirePeersUnresponsive
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, node: cut-off}
            exp_annotations: {summary: 'EFAs on cut-off get no answer from peers: check the security group and the zone.'}

  - name: devices, with one short fault on the good node
    interval: 1m
    input_series:
      - {series: 'fabricwire_device_unhealthy{node="bad", device="d0", reason="port-down"}', values: 1+0x30}
      - {series: 'fabricwire_device_unhealthy{node="good", device="d0", reason="port-down"}', values: _x19 1 1 stale}
      - {series: 'fabricwire_device_counters_stalled{node="bad", device="d0"}', values: 1+0x30}
      - {series: 'fabricwire_device_counters_stalled{node="good", device="d0"}', values: 0+0x18 1 1 0}
      - {series: 'fabricwire_port_unresponsive_remote_events_total{node="bad", device="d0"}', values: 0+3x30}
      - {series: 'fabricwire_port_unresponsive_remote_events_total{node="good", device="d0"}', values: 0+0x18 1+0x12}
      - {series: 'fabricwire_port_link_downs_total{node="bad", device="d0"}', values: 0+0x5 1+0x5 2+0x5 3+0x15}
      - {series: 'fabricwire_port_link_downs_total{node="good", device="d0"}', values: 7+0x18 8+0x12}
    alert_rule_test:
      - alertname: FabricwireDeviceUnhealthy
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, node: bad, device: d0, reason: port-down}
            exp_annotations: {summary: 'd0 on bad is unhealthy (port-down): run fabricwire doctor there.'}
      - alertname: FabricwireCountersStalled
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, node: bad, device: d0}
            exp_annotations: {summary: 'd0 on bad does not answer for its counters: look for its errors in dmesg.'}
      - alertname: FabricwirePeersUnresponsive
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, node: bad}
            exp_annotations: {summary: 'EFAs on bad get no answer from peers: check the security group and the zone.'}
      - alertname: FabricwireLinkFlapping
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, node: bad, device: d0}
            exp_annotations: {summary: 'The link of d0 on bad keeps going down: check its cable.'}
