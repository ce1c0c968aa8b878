// Package hookretry is a webhook retry engine for a Go service to embed. It makes six attempts
// over half a day, fails a delivery permanently after that, and disables an endpoint once 50
// consecutive deliveries have failed.
//
// # Glossary
//
// An endpoint is a registered receiver. An event is what you publish. A delivery is one event addressed
// to one endpoint, and an attempt is one request for it. An endpoint's streak counts the
// consecutive deliveries that failed their last attempt.
//
// # Sending
//
// Give [New] a store (package sqlite, sqlitedb, postgres or memory) and a [Sender] (package httpsender), and
// call [Engine.Run] in each process that should send. Then call [API.AddEndpoint] and
// [API.Publish] from anywhere. [API] lists all of the calls that an [Engine] has for that and for
// the log; [Engine.Tenant] limits them to one tenant, and [API.WithTx] publishes in your own
// transaction. Package httpapi serves a tenant's calls as a JSON API.
//
// Delivery is at least once, and in no order. A receiver's failure is data in the log. An error
// from the engine means a failure on the sender's side.
//
// # Testing
//
// The engine reads only the clock that it is given. [Engine.Tick] sends what is due and returns,
// and [Engine.NextDue] returns when to call it again. Package sim runs that loop against simulated
// receivers, and package policycheck verifies a [Policy] in CI.
//
// # The rules without the engine
//
// A sender with a queue of its own can store an [EndpointState] and a [DeliveryState], and call
// the same pure transitions as the engine: [Policy.NewDelivery], [Policy.Start], [Policy.Finish],
// [CancelStart], [Drop], [Cancel], [Redeliver], [Enable], [Disable], [Pause] and [Resume].
package hookretry
