// This program links a copy of SQLite that registers no database/sql driver, and prints the error of Open.
package main

import (
	"context"
	"fmt"
	"os"

	_ "github.com/ncruces/go-sqlite3"

	"github.com/hookretry/hookretry/store/sqlite"
)

func main() {
	_, err := sqlite.Open(context.Background(), os.Args[1])
	fmt.Println(err)
}
