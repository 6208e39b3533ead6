// JITLink places each object at its offset in the image, as though the image began at address 0. Every
// reference is relative to the program counter or its page, so the result runs at any page boundary.
#include <llvm/Config/llvm-config.h>
#include <llvm/ExecutionEngine/JITLink/JITLink.h>
#include <llvm/ExecutionEngine/JITLink/JITLinkMemoryManager.h>

#include "base/error.hpp"
#include "emit/cpu_code.hpp"

namespace strop::emit {
namespace {

namespace jitlink = llvm::jitlink;
using MemoryManager = jitlink::JITLinkMemoryManager;

class ImageMemory final : public MemoryManager {
 public:
  explicit ImageMemory(std::vector<std::byte>& image) : image_(image) {}

  void allocate(const jitlink::JITLinkDylib* /*library*/, jitlink::LinkGraph& graph,
                OnAllocatedFunction done) override {
    constexpr uint64_t cache_line = 64;
    jitlink::BasicLayout layout(graph);
    for (auto& [group, segment] : layout.segments()) {
      const uint64_t start = llvm::alignTo(image_.size(), std::max(segment.Alignment.value(), cache_line));
      segment.Addr = llvm::orc::ExecutorAddr(start);
      image_.resize(start + segment.ContentSize + segment.ZeroFillSize);
    }
    for (auto& [group, segment] : layout.segments()) {
      segment.WorkingMem = reinterpret_cast<char*>(image_.data()) + segment.Addr.getValue();
    }
    if (llvm::Error error = layout.apply()) {
      done(std::move(error));
    } else {
      done(std::make_unique<InPlace>());
    }
  }

  void deallocate(std::vector<FinalizedAlloc> allocations, OnDeallocatedFunction done) override {
    for (FinalizedAlloc& allocation : allocations) allocation.release();
    done(llvm::Error::success());
  }

 private:
  struct InPlace final : InFlightAlloc {
    void abandon(OnAbandonedFunction done) override { done(llvm::Error::success()); }
    void finalize(OnFinalizedFunction done) override { done(FinalizedAlloc(llvm::orc::ExecutorAddr(0))); }
  };

  std::vector<std::byte>& image_;
};

// LLVM is built without exceptions, so a failure is noted here and raised once it has returned.
struct Outcome {
  Placement placement;
  std::string failure;
};

class ImageContext final : public jitlink::JITLinkContext {
 public:
  ImageContext(MemoryManager& memory, Outcome& outcome)
      : JITLinkContext(nullptr), memory_(memory), outcome_(outcome) {}

  MemoryManager& getMemoryManager() override { return memory_; }
  void notifyFailed(llvm::Error error) override { outcome_.failure = llvm::toString(std::move(error)); }
  void notifyFinalized(MemoryManager::FinalizedAlloc allocation) override { allocation.release(); }

  void lookup(const LookupMap& /*symbols*/,
              std::unique_ptr<jitlink::JITLinkAsyncLookupContinuation> continuation) override {
    continuation->run(llvm::createStringError(llvm::inconvertibleErrorCode(), "it calls a library function"));
  }

  llvm::Error notifyResolved(jitlink::LinkGraph& graph) override {
    for (const jitlink::Block* block : graph.blocks()) {
      for (const jitlink::Edge& edge : block->edges()) {
        if (llvm::StringRef(graph.getEdgeKindName(edge.getKind())).starts_with("Pointer")) {
          return llvm::createStringError(llvm::inconvertibleErrorCode(), "it holds an absolute address");
        }
      }
    }
    for (const jitlink::Symbol* symbol : graph.defined_symbols()) {
      if (symbol->isCallable()) outcome_.placement = {symbol->getAddress().getValue(), symbol->getSize()};
    }
    return llvm::Error::success();
  }

 private:
  MemoryManager& memory_;
  Outcome& outcome_;
};

}  // namespace

Placement link(const Object& object, std::vector<std::byte>& image) {
  const llvm::MemoryBufferRef buffer({object.data(), object.size()}, "kernel");
#if LLVM_VERSION_MAJOR >= 20
  const auto names = std::make_shared<llvm::orc::SymbolStringPool>();
  auto graph = jitlink::createLinkGraphFromObject(buffer, names);
#else
  auto graph = jitlink::createLinkGraphFromObject(buffer);
#endif
  if (!graph) bug("a kernel's object cannot be read: " + llvm::toString(graph.takeError()));

  ImageMemory memory(image);
  Outcome outcome;
  jitlink::link(std::move(*graph), std::make_unique<ImageContext>(memory, outcome));
  ensure(outcome.failure.empty(), "a kernel cannot be linked: " + outcome.failure);
  ensure(outcome.placement.instruction_bytes > 0, "a kernel's object has no function");
  return outcome.placement;
}

}  // namespace strop::emit
