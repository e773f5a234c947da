package doctor

// UnresponsiveFix is the cure for an EFA that has stopped answering.
const UnresponsiveFix = "Look for the card's errors in `dmesg`; bind the efa driver to it again, or reboot or replace the node."
