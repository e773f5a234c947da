// Package filecap spells the driver's file capability, for those who write image layers without setcap.
package filecap

const (
	// PAXRecord is the key under which a tar file keeps the security.capability attribute.
	PAXRecord = "SCHILY.xattr.security.capability"
	// PermitDACOverride is the attribute that `setcap cap_dac_override+p` writes:
	// revision 2 without the effective flag, then the permitted and inheritable sets, low words first.
	PermitDACOverride = "\x00\x00\x00\x02" + "\x02\x00\x00\x00" + "\x00\x00\x00\x00" + "\x00\x00\x00\x00\x00\x00\x00\x00"
)
