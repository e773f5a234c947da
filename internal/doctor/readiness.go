package doctor

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"
)

// Readiness is what the driver says of its registration with the kubelet.
type Readiness struct {
	Answered bool   `json:"answered"`
	Ready    bool   `json:"ready"`
	Message  string `json:"message,omitempty"`
}

// AskDriver asks the driver that listens on address, in this network namespace.
func AskDriver(ctx context.Context, address string) *Readiness {
	ready, err := askDriver(ctx, address)
	if err != nil {
		return &Readiness{Message: err.Error()}
	}
	return ready
}

func askDriver(ctx context.Context, address string) (*Readiness, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+net.JoinHostPort(host, port)+"/readyz", nil)
	if err != nil {
		return nil, err
	}
	// A transport of its own uses no proxy.
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 20 * time.Second}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK && response.StatusCode < http.StatusInternalServerError {
		return nil, fmt.Errorf("%s answered %s", request.URL, response.Status)
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, 1<<10))
	return &Readiness{Answered: true, Ready: response.StatusCode == http.StatusOK, Message: strings.TrimSpace(string(body))}, err
}
