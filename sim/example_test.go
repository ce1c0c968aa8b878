package sim_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/sim"
)

func Example() {
	world, err := sim.New(sim.Config{})
	if err != nil {
		log.Fatal(err)
	}
	world.AddEndpoint(hookretry.EndpointConfig{ID: "shop"}, sim.Down(0, 3*time.Hour, nil))
	world.AddTraffic(sim.Traffic{})
	if err := world.RunUntilIdle(context.Background()); err != nil {
		log.Fatal(err)
	}
	fmt.Print("timeline:\n", world.Timeline())
	// Output:
	// timeline:
	//             0s  e1 published
	//             0s  e1 to shop: attempt 1, refused
	//             1m  e1 to shop: attempt 2, refused
	//             6m  e1 to shop: attempt 3, refused
	//            36m  e1 to shop: attempt 4, refused
	//          2h36m  e1 to shop: attempt 5, refused
	//         12h36m  e1 to shop: attempt 6, status 200
	//         12h36m  e1 to shop: delivered
}

// OnAudit is called once when an endpoint is disabled, so the application sends one mail.
func Example_disableMail() {
	mailCount := 0
	world, err := sim.New(sim.Config{Engine: hookretry.Config{
		OnAudit: func(_ context.Context, entry hookretry.AuditEntry) error {
			if entry.Action == hookretry.ActionDisabled {
				mailCount++
			}
			return nil
		},
	}})
	if err != nil {
		log.Fatal(err)
	}
	world.AddEndpoint(hookretry.EndpointConfig{ID: "shop"}, sim.Dead())
	world.AddTraffic(sim.Traffic{PerHour: 100, For: 24 * time.Hour})
	if err := world.RunUntilIdle(context.Background()); err != nil {
		log.Fatal(err)
	}
	fmt.Println(mailCount, "mail;", world.Summary())
	// Output:
	// 1 mail; 2400 events: 0 delivered, 50 exhausted, 1260 dropped, 1090 missed, 0 pending; 6264 requests; disabled at 13h5m24s
}
