package api

import "time"

// ReturnDelay is how long a node waits after a class's last holder before it offers the cards through the other API.
const ReturnDelay = 15 * time.Second
