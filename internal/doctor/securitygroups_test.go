package doctor_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"sigs.k8s.io/yaml"

	"github.com/fabricwire/fabricwire/internal/doctor"
	"github.com/fabricwire/fabricwire/internal/output/finding/findingtest"
)

const anywhere = `{"IpProtocol":"-1","IpRanges":[{"CidrIp":"0.0.0.0/0"}],"UserIdGroupPairs":[]}`

func rule(protocol, peer string) string {
	return fmt.Sprintf(`{"IpProtocol":%q,"UserIdGroupPairs":[{"GroupId":%q,"UserId":"123456789012"}]}`, protocol, peer)
}

func group(id, in, out string) string {
	return fmt.Sprintf(`{"GroupId":%q,"IpPermissions":[%s],"IpPermissionsEgress":[%s]}`, id, in, out)
}

func described(groups ...string) string {
	return `{"SecurityGroups":[` + strings.Join(groups, ",") + "]}"
}

var (
	selfA, selfB = rule("-1", "sg-a"), rule("-1", "sg-b")
	cidrEgress   = group("sg-a", selfA, anywhere)

	groupCases = []struct {
		name, input string
		want        []string
	}{
		{"right", described(group("sg-a", selfA, anywhere+","+selfA)), nil},
		{"egress by address only", described(cidrEgress), []string{"error security-group-egress: authorize-security-group-egress --group-id sg-a"}},
		{"ingress for TCP only", described(group("sg-a", rule("tcp", "sg-a"), selfA)), []string{"error security-group-ingress"}},
		{"another group is not itself", described(group("sg-a", selfB, selfB)), []string{"error security-group-ingress", "error security-group-egress"}},
		{"the half-right group is the one to mend", described(group("sg-b", "", anywhere), cidrEgress), []string{"error security-group-egress: --group-id sg-a"}},
		{"one of two is right", described(cidrEgress, group("sg-b", selfB, selfB)), []string{"info security-group-needed: needs sg-b"}},
		{"rules add up", described(cidrEgress, group("sg-b", "", selfB)), []string{"info security-group-needed: sg-a and sg-b"}},
	}
)

func judgeGroups(t *testing.T, input string, want ...string) {
	t.Helper()
	groups, err := doctor.ReadSecurityGroups(strings.NewReader(input))
	if err != nil {
		t.Fatalf("%q: %v", input, err)
	}
	findingtest.Expect(t, doctor.SecurityGroups(groups), want...)
}

func TestSecurityGroups(t *testing.T) {
	for _, c := range groupCases {
		t.Run(c.name, func(t *testing.T) { judgeGroups(t, c.input, c.want...) })
	}
}

func TestSecurityGroupsAsPeopleSaveThem(t *testing.T) {
	whole := described(cidrEgress)
	asYAML, _ := yaml.JSONToYAML([]byte(whole))
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(whole + "\r\n")
	for _, input := range []string{
		"\ufeff" + whole, utf16, "[" + cidrEgress + "]", cidrEgress, described() + "\n" + whole,
		"---\n# groups\n---\n" + string(asYAML), strings.ReplaceAll(string(asYAML), `"-1"`, "-1"),
	} {
		judgeGroups(t, input, "error security-group-egress")
	}
}

func TestUnusableSecurityGroupInputSaysWhy(t *testing.T) {
	for input, want := range map[string]string{
		"":                              "no security group",
		described():                     "no security group",
		`{"Reservations":[]}`:           "no security group",
		"SECURITYGROUPS\tdefault\tsg-a": "--output json",
		described(cidrEgress)[:40]:      "want the JSON",
		`[{"GroupId":"sg-a"}]`:          "lacks GroupId, IpPermissions",
	} {
		if _, err := doctor.ReadSecurityGroups(strings.NewReader(input)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %q", input, err, want)
		}
	}
}

func TestDamageNeverMendsASecurityGroup(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 2000 {
		input := []byte(described(cidrEgress))
		from := random.IntN(len(input))
		input = append(input[:from], input[from+random.IntN(min(30, len(input)-from)):]...)
		if groups, err := doctor.ReadSecurityGroups(strings.NewReader(string(input))); err == nil && doctor.SecurityGroups(groups) == nil {
			t.Fatalf("%s passes", input)
		}
	}
}
