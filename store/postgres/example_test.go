package postgres_test

import (
	"fmt"
	"strings"

	"github.com/hookretry/hookretry/store/postgres"
)

func ExampleMigrations() {
	script, err := postgres.Migrations("webhooks", 0)
	fmt.Println(strings.Contains(script, `CREATE TABLE "webhooks".hookretry_events`), err)
	// Output: true <nil>
}
