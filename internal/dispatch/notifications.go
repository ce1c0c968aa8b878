package dispatch

import (
	"github.com/hookretry/hookretry/internal/dispatch/scheduler"
	"github.com/hookretry/hookretry/store"
)

// notification reports a delivery that is committed and due. It saves this engine a poll.
type notification struct {
	key       store.EndpointKey
	tenant    string
	bodyBytes int
}

// NotifyWork notifies each Run on the store that a wake time has changed, or will at a commit.
func (s *Service) NotifyWork() {
	s.workSignal.Raise()
	s.notifyOtherProcesses()
}

func (s *Service) notifyOtherProcesses() {
	if s.watcher != nil {
		s.watcher.Notify()
	}
}

// NotifyPublished is NotifyWork for publications that are committed.
func (s *Service) NotifyPublished(publications []store.Publication) {
	now := s.readClock()
	signal := s.notificationSignal
	s.mutex.Lock()
	for i := 0; i < len(publications) && s.subscriberCount > 0; i++ {
		for j := range publications[i].Deliveries {
			delivery := &publications[i].Deliveries[j]
			if delivery.State.Due.After(now) || len(s.notifications) == scheduler.MaxNotifications {
				signal = s.workSignal
				continue
			}
			s.notifications = append(s.notifications, notification{delivery.Key.Endpoint, publications[i].Event.Tenant, delivery.BodyBytes})
		}
	}
	s.mutex.Unlock()
	signal.Raise()
	s.notifyOtherProcesses()
}

// notifyUpdated is NotifyWork for one endpoint. If that is due, its wake time can be older than the range
// of a recent poll, so this engine is told directly.
func (s *Service) notifyUpdated(due notification, isDue bool) {
	s.mutex.Lock()
	if isDue && s.subscriberCount > 0 && len(s.notifications) < scheduler.MaxNotifications {
		s.notifications = append(s.notifications, due)
	}
	s.mutex.Unlock()
	s.NotifyWork()
}

// addSubscribers changes the number of dispatchers that call takeNotifications.
func (s *Service) addSubscribers(count int) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.subscriberCount += count
}

func (s *Service) takeNotifications() []notification {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	notifications := s.notifications
	s.notifications = nil
	return notifications
}
