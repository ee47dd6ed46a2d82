#pragma once

#include <memory>
#include <string>

#include "comm/host_group.h"

namespace lockstep {

// A stream for work between steps that involves no other rank, and that the host waits for.
class LoneStream {
 public:
  // `work` names it in profiles, and in the error when it takes too long.
  LoneStream(Device& device, std::string work)
      : work_(std::move(work)),
        done_(device.create_event()),
        stream_(device.create_stream(work_, StreamPriority::kNormal)) {}

  Stream& operator*() const { return *stream_; }
  Stream* operator->() const { return stream_.get(); }

  void finish() const {
    stream_->record(*done_);
    wait_for(*done_, nullptr, after(std::chrono::minutes(30)), work_);
  }

 private:
  std::string work_;
  std::unique_ptr<Event> done_;
  std::unique_ptr<Stream> stream_;
};

}  // namespace lockstep
