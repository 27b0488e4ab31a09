// For tests: a device and a stream that pass everything on, to be overridden where something is to
// be counted, delayed or planted.
#pragma once

#include <memory>
#include <string>
#include <utility>

#include "engine/runtime/backend.h"

namespace lockstep {

/// Calls are handed on with the inner stream, which is the one that kernels know.
class ForwardingStream : public Stream {
 public:
  explicit ForwardingStream(std::unique_ptr<Stream> inner) : inner_(std::move(inner)) {}

  void run(const Kernel& kernel, const KernelCall& call) override {
    KernelCall own = call;
    own.stream = inner_.get();
    inner_->run(kernel, own);
  }
  void copy(const RowCopy& rows) override { inner_->copy(rows); }
  void fill(std::byte* destination, std::byte value, int64_t bytes) override {
    inner_->fill(destination, value, bytes);
  }
  void upload(std::byte* destination, const std::byte* host, int64_t bytes) override {
    inner_->upload(destination, host, bytes);
  }
  void digest_rows(const TensorView& values, uint64_t* digests) override {
    inner_->digest_rows(values, digests);
  }
  void digest_cells(const TensorView& cache, const TensorView& cells, uint64_t* digests) override {
    inner_->digest_cells(cache, cells, digests);
  }
  int threads() const override { return inner_->threads(); }
  void finish() override { inner_->finish(); }
  void record(Event& event) override { inner_->record(event); }
  void wait(Event& event) override { inner_->wait(event); }
  std::unique_ptr<CapturedGraph> capture(const std::function<void()>& submit) override {
    return inner_->capture(submit);
  }

 private:
  std::unique_ptr<Stream> inner_;
};

class ForwardingDevice : public Device {
 public:
  using Wrap = std::function<std::unique_ptr<Stream>(std::unique_ptr<Stream>)>;

  ForwardingDevice(std::shared_ptr<Device> inner, Wrap wrap)
      : inner_(std::move(inner)), wrap_(std::move(wrap)) {}

  std::string name() const override { return inner_->name(); }
  std::string_view kind() const override { return inner_->kind(); }
  std::string hardware() const override { return inner_->hardware(); }
  bool queues() const override { return inner_->queues(); }
  Buffer allocate(int64_t bytes, std::string_view purpose) override {
    return inner_->allocate(bytes, purpose);
  }
  Buffer allocate_on_host(int64_t bytes, std::string_view purpose) override {
    return inner_->allocate_on_host(bytes, purpose);
  }
  int64_t free_bytes() const override { return inner_->free_bytes(); }
  std::unique_ptr<Stream> make_stream(ThreadPool& pool) override {
    return wrap_(inner_->make_stream(pool));
  }
  std::unique_ptr<Event> make_event() override { return inner_->make_event(); }
  bool packs(const TensorType& type) const override { return inner_->packs(type); }
  Buffer load_weight(const TensorSource& source, ThreadPool& pool) override {
    return inner_->load_weight(source, pool);
  }

 private:
  std::shared_ptr<Device> inner_;
  Wrap wrap_;
};

/// `make`, with each device that a list names replaced by `wrap(device, copy)`, once.
inline BackendRegistry::Factory with_wrapped_devices(
    const BackendRegistry::Factory& make,
    const std::function<std::shared_ptr<Device>(std::shared_ptr<Device>, int copy)>& wrap) {
  const auto wrapped = std::make_shared<std::map<std::pair<int, int>, std::shared_ptr<Device>>>();
  return [=](const RuntimeOptions& options) {
    Backend backend = make(options);
    backend.open_device = [=, open = backend.open_device](int ordinal, int copy) {
      std::shared_ptr<Device>& device = (*wrapped)[{ordinal, copy}];
      return device = device ? device : wrap(open(ordinal, copy), copy);
    };
    return backend;
  };
}

}  // namespace lockstep
