package migration_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/testkit"
)

// BenchmarkMigration imports deliveries with 1 KiB bodies to 100 endpoints, imports them again, sends
// each once, and copies the result to the other kind of database. Run it with -benchtime 1x.
func BenchmarkMigration(b *testing.B) {
	for _, deliveryCount := range []int{100, 200_000} {
		for _, kinds := range [][2]string{{"sqlite", "postgres"}, {"postgres", "sqlite"}} {
			b.Run(fmt.Sprintf("deliveries=%d/%s", deliveryCount, kinds[0]), func(b *testing.B) {
				measureMigration(b, kinds[0], kinds[1], deliveryCount)
			})
		}
	}
}

func measureMigration(b *testing.B, sourceKind, destinationKind string, deliveryCount int) {
	endpoints, deliveries, body, ctx := make(endpointList, 100), make(deliveryList, deliveryCount), make([]byte, 1024), b.Context()
	for index := range endpoints {
		endpoints[index] = newImportedEndpoint(fmt.Sprint("e", index))
	}
	for index := range deliveries {
		deliveries[index] = newImportedDelivery(fmt.Sprint("msg_", index), endpoints[index%len(endpoints)].Config.ID)
		deliveries[index].Event.Body = body
	}
	measureStep := func(unit string, step func()) {
		start := b.Elapsed()
		step()
		b.ReportMetric((b.Elapsed() - start).Seconds(), unit)
	}
	for range b.N {
		source, destination := NewDatabase(b, &server, sourceKind).Open(), NewDatabase(b, &server, destinationKind).Open()
		engine := Must(hookretry.New(hookretry.Config{Store: source, Sender: hookretry.SenderFunc(func(context.Context, hookretry.Request) (hookretry.Response, error) {
			return hookretry.Response{StatusCode: 200}, nil
		})}))
		measureStep("endpoints-s", func() { Must(engine.ImportEndpoints(ctx, endpoints)) })
		measureStep("import-s", func() { Must(engine.ImportDeliveries(ctx, deliveries)) })
		measureStep("reimport-s", func() { Must(engine.ImportDeliveries(ctx, deliveries)) })
		RequireEqual(b, "succeeded attempts", Must(engine.Tick(ctx)).Succeeded, deliveryCount)
		measureStep("copy-s", func() { RequireNoError(b, hookretry.CopyStore(ctx, destination, source)) })
	}
}
