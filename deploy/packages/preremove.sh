#!/bin/sh
# An upgrade runs this too. On removal, dpkg passes "remove" and rpm passes 0.
case "$1" in
remove | 0)
	# Stopping removes the spec, whose hook is about to go.
	if [ -d /run/systemd/system ]; then
		systemctl stop fabricwire-cdi.service
	fi
	if command -v systemctl >/dev/null; then
		systemctl disable fabricwire-cdi.service
	fi
	;;
esac
exit 0
