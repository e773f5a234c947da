#!/bin/sh
# The service is not enabled here: on a Kubernetes node its spec would offer devices that no claim holds.
# After an upgrade, one that runs is restarted.
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload
	systemctl try-restart fabricwire-cdi.service
fi
exit 0
