package main

import (
	"database/sql"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/internal/pgtest"
)

// publisherScope calls use with a Publisher, and then commits its transaction, if it has one.
type publisherScope func(o *engineSystem, sqlDB *sql.DB, use func(hookretry.Publisher))

func useEngine(o *engineSystem, _ *sql.DB, use func(hookretry.Publisher)) { use(o.Engine) }

func usePgxTx(o *engineSystem, _ *sql.DB, use func(hookretry.Publisher)) {
	panicOnError(pgx.BeginFunc(o.ctx, o.pool, func(tx pgx.Tx) error {
		use(o.WithTx(o.postgres.Tx(tx)))
		return nil
	}))
}

func useSQLTx(o *engineSystem, sqlDB *sql.DB, use func(hookretry.Publisher)) {
	tx := must(sqlDB.BeginTx(o.ctx, nil))
	use(o.WithTx(o.postgres.SQLTx(tx)))
	panicOnError(tx.Commit())
}

// reportRoundTrips reports the round trips during a Publish, without the application's BEGIN and
// COMMIT. The verdict is on the median in steady state; the mean also shows occasional round trips.
func (b *bench) reportRoundTrips() {
	if !slices.Contains(b.storeKinds, "postgres") {
		return
	}
	header := "\n| work | steady state, median | mean | first publish for a tenant, median | target | |\n|---|--:|--:|--:|--:|---|\n"
	for _, c := range []struct {
		name  string
		scope publisherScope
	}{{"alone", useEngine}, {"in pgx.Tx", usePgxTx}, {"in *sql.Tx", useSQLTx}} {
		for _, idVariant := range []string{"without an id", "with an id"} {
			name := fmt.Sprintf("remote: round trips of a Publish %s, %s", c.name, idVariant)
			if !b.matchesFilter(name) {
				continue
			}
			first, steady := b.countRoundTrips(c.scope, idVariant == "with an id")
			median := computeQuantile(steady, 0.5)
			fmt.Printf("%s| %s | %g | %.2f | %g | 1 | %s |\n", header, name, median, computeMean(steady), computeQuantile(first, 0.5), formatVerdict(median == 1))
			header = ""
		}
	}
}

// countRoundTrips returns the round trips of each tenant's first Publish, and of its later ones. Other
// tenants' events have already opened the connections and prepared the statements.
func (b *bench) countRoundTrips(scope publisherScope, withID bool) (first, steady []float64) {
	const tenantCount, warmUpTenantCount, eventsPerTenant = 15, 5, 6
	db := b.newDatabase("postgres")
	defer db.drop()
	proxy := must(pgtest.NewProxy(db.address+remoteCommitSettings, remoteDelay))
	defer func() { panicOnError(proxy.Close()) }()
	pool, sqlDB := must(pgxpool.New(b.ctx, proxy.URL)), must(sql.Open("pgx", proxy.URL))
	defer pool.Close()
	defer func() { panicOnError(sqlDB.Close()) }()
	// Another engine adds the endpoints, so that AddEndpoint cannot fill a cache of the measured engine.
	b.newEngineSystem(db, setup{tenants: tenantCount}).close()
	o := b.newEngineSystem(db, setup{tenants: tenantCount, replica: true, pool: pool, body: newJSONBody(1024)})
	defer o.close()

	for tenant := range tenantCount {
		for i := range eventsPerTenant {
			event := o.newEvent(tenant)
			if withID {
				event.ID = fmt.Sprintf("event-%d-%d", tenant, i)
			}
			scope(o, sqlDB, func(publisher hookretry.Publisher) {
				count := float64(proxy.CountRoundTrips(func() { must(publisher.Publish(b.ctx, event)) }))
				switch {
				case tenant < warmUpTenantCount:
				case i == 0:
					first = append(first, count)
				default:
					steady = append(steady, count)
				}
			})
		}
	}
	requireCount("pending deliveries", o.countDeliveries(false), tenantCount*eventsPerTenant)
	return first, steady
}
