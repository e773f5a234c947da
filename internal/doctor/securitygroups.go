package doctor

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/fabricwire/fabricwire/internal/host/textfile"
	"github.com/fabricwire/fabricwire/internal/output/finding"
)

const groupsLimit = 64 << 20

// SecurityGroup is one entry of `aws ec2 describe-security-groups`.
type SecurityGroup struct {
	ID      string       `json:"GroupId"`
	Ingress *[]groupRule `json:"IpPermissions"`
	Egress  *[]groupRule `json:"IpPermissionsEgress"`
}

type groupRule struct {
	Protocol intstr.IntOrString `json:"IpProtocol"`
	Groups   []groupReference   `json:"UserIdGroupPairs"`
}

type groupReference struct {
	ID string `json:"GroupId"`
}

func readAll(r io.Reader, limit int) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, int64(limit)+1))
	if err == nil && len(data) > limit {
		err = fmt.Errorf("longer than %d bytes", limit)
	}
	return data, err
}

// ReadSecurityGroups reads the command's JSON or YAML: whole, or cut down by
// --query to the list or to one group, and several outputs one after another.
func ReadSecurityGroups(r io.Reader) ([]SecurityGroup, error) {
	data, err := readAll(textfile.NewReader(r), groupsLimit)
	if err != nil {
		return nil, err
	}
	const want = "want the JSON or YAML of `aws ec2 describe-security-groups`"
	var groups []SecurityGroup
	for decoder := yaml.NewYAMLOrJSONDecoder(bytes.NewReader(data), 4096); ; {
		var document json.RawMessage
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			break
		}
		var more []SecurityGroup
		if err == nil {
			more, err = groupsIn(document)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", want, err)
		}
		groups = append(groups, more...)
	}
	if len(groups) == 0 {
		return nil, errors.New("it holds no security group; " + want)
	}
	for i, g := range groups {
		if g.ID == "" || g.Ingress == nil || g.Egress == nil {
			return nil, fmt.Errorf("group %d lacks GroupId, IpPermissions or IpPermissionsEgress; %s", i+1, want)
		}
	}
	return groups, nil
}

func groupsIn(document json.RawMessage) ([]SecurityGroup, error) {
	var whole struct {
		SecurityGroup
		List []SecurityGroup `json:"SecurityGroups"`
	}
	var err error
	switch {
	case len(document) == 0, string(document) == "null":
	case document[0] == '[':
		err = json.Unmarshal(document, &whole.List)
	case document[0] == '{':
		err = json.Unmarshal(document, &whole)
	default:
		err = errors.New("it is plain text; add --output json")
	}
	if whole.ID != "" {
		whole.List = append(whole.List, whole.SecurityGroup)
	}
	return whole.List, err
}

// allowsItself reports whether a rule allows all traffic to or from the group
// itself. EFA traffic is not IP, so no address range matches it.
func (g SecurityGroup) allowsItself(rules []groupRule) bool {
	return slices.ContainsFunc(rules, func(rule groupRule) bool {
		protocol := rule.Protocol.String()
		return (protocol == "-1" || protocol == "all") && slices.Contains(rule.Groups, groupReference{g.ID})
	})
}

// SecurityGroups judges the groups of one EFA interface, whose rules add up.
func SecurityGroups(groups []SecurityGroup) []finding.Finding {
	var all, in, out, both []string
	for _, g := range groups {
		all = append(all, g.ID)
		inbound, outbound := g.allowsItself(*g.Ingress), g.allowsItself(*g.Egress)
		if inbound {
			in = append(in, g.ID)
		}
		if outbound {
			out = append(out, g.ID)
		}
		if inbound && outbound {
			both = append(both, g.ID)
		}
	}
	// The fix names a group that already allows itself in one direction, if there is one.
	candidate := slices.Concat(in, out, all)[0]
	missing := func(code, what string) finding.Finding {
		return finding.New(finding.Error, code, "no rule of %s allows all traffic %s", strings.Join(all, ", "), what).
			WithFix(fmt.Sprintf("aws ec2 authorize-%s --group-id %s --ip-permissions 'IpProtocol=-1,UserIdGroupPairs=[{GroupId=%[2]s}]'", code, candidate))
	}
	var findings []finding.Finding
	if in == nil {
		findings = append(findings, missing("security-group-ingress", "in from the group itself, so EFA packets are dropped"))
	}
	if out == nil {
		findings = append(findings, missing("security-group-egress", "out to the group itself; 0.0.0.0/0 does not cover EFA, so this is the likely cause of unresponsive peers"))
	}
	if findings != nil || len(both) == len(all) {
		return findings
	}
	needed := strings.Join(both, " or ")
	if both == nil {
		needed = in[0] + " and " + out[0]
	}
	return []finding.Finding{finding.New(finding.Info, "security-group-needed", "of these groups, EFA traffic needs %s", needed).
		WithFix("Make sure that every EFA interface of the job has it.")}
}
