package nri

import (
	"context"
	"fmt"

	"k8s.io/klog/v2"
)

// stubLogger passes the NRI library's messages to klog.
type stubLogger struct{ logger klog.Logger }

func (l stubLogger) Debugf(_ context.Context, format string, args ...any) { l.log(5, format, args) }
func (l stubLogger) Infof(_ context.Context, format string, args ...any)  { l.log(4, format, args) }
func (l stubLogger) Warnf(_ context.Context, format string, args ...any)  { l.log(2, format, args) }
func (l stubLogger) Errorf(_ context.Context, format string, args ...any) { l.log(0, format, args) }

func (l stubLogger) log(level int, format string, args []any) {
	l.logger.V(level).Info(fmt.Sprintf(format, args...))
}
