package dra

import (
	"context"
	"errors"
	"io/fs"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/node/kubelet"
)

// expectEarlier keeps limits off the cards of the claims from before a reboot. The ledger
// has forgotten those, and their pods stay bound. The kubelet asks for them before the
// driver is back, and then not for a minute, in which the node would pass for idle.
func (c *claims) expectEarlier(ctx context.Context) error {
	grants, err := grant.Read(ctx, c.env.Ledger, (*grant.Ledger).All)
	if err != nil || len(grants) > 0 {
		return err
	}
	account, err := kubelet.Ask(ctx, c.env.Files, c.env.KubeletDir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	for _, name := range account.Claims(c.env.DriverName) {
		claim, err := getClaim(ctx, c.env, name.Namespace, name.Name)
		if apierrors.IsNotFound(err) {
			continue
		} else if err != nil {
			return err
		}
		// One that cannot be granted will be refused anyway.
		g, refusal := grantFor(c.env, claim)
		if refusal != nil || len(g.Holdings) == 0 {
			continue
		}
		if err := c.env.Ledger.With(ctx, func(l *grant.Ledger) error { return l.Expect(g, time.Now()) }); err != nil {
			return err
		}
	}
	return nil
}
