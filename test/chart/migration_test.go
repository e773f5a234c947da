package chart_test

import (
	"os"
	"regexp"
	"testing"
)

func TestValuesOnTheMigrationPagesChangeTheChart(t *testing.T) {
	for _, name := range []string{"migration", "queues"} {
		valuesChangeTheChart(t, name)
	}
}

func valuesChangeTheChart(t *testing.T, name string) {
	page, err := os.ReadFile("../../docs/" + name + ".md")
	plain, renderErr := render(t, "")
	flags := regexp.MustCompile("`(deviceClasses[.][^`]+=[^`]+)`").FindAllStringSubmatch(string(page), -1)
	if err != nil || renderErr != nil || len(flags) == 0 {
		t.Fatal(err, renderErr, flags)
	}
	for _, flag := range flags {
		if out, err := render(t, "", "--set", flag[1]); err != nil || out == plain {
			t.Errorf("%s: %v: %.300s", flag[0], err, out)
		}
	}
}
