package api

import "time"

// ReturnDelay is how long a node waits after a class's last holder before it offers the cards through the other API.
// Its allocatable lags by the kubelet's status period of 10 s. Meanwhile pods that wait for the same API go first, such as one that preempted.
const ReturnDelay = 15 * time.Second
