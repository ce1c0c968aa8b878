package main

import (
	"context"
	"fmt"
	"net"
	"strings"

	"github.com/emersion/go-smtp"

	"github.com/hookretry/hookretry"
)

// mailMembers is the engine's OnAudit. It is called again after an error or a crash, and the
// Message-ID lets a mail system detect the duplicate.
func (s *shop) mailMembers(ctx context.Context, entry hookretry.AuditEntry) error {
	if entry.Action != hookretry.ActionDisabled {
		return nil
	}
	var members string
	err := s.db.QueryRowContext(ctx, `SELECT coalesce(group_concat(email, char(10)), '') FROM members WHERE tenant = ?`, entry.Tenant).Scan(&members)
	if err != nil || members == "" {
		return err
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", s.smtpAddress)
	if err != nil {
		return err
	}
	client := smtp.NewClient(conn)
	defer func() { _ = client.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	const from = "webhooks@shop.example"
	return client.SendMail(from, strings.Split(members, "\n"), strings.NewReader(fmt.Sprintf(
		"From: %s\r\nMessage-ID: <%s@shop.example>\r\nSubject: Your webhook was disabled\r\n\r\n"+
			"The endpoint %s failed %d deliveries in a row, and gets no more until you enable it.\r\n", from, entry.ID, entry.EndpointID, entry.Streak)))
}
