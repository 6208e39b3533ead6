#include <llvm/Config/llvm-config.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Pass.h>
#include <llvm/Support/raw_ostream.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/Scalar.h>
#include <llvm/Transforms/Utils.h>

#include "base/error.hpp"
#include "emit/cpu_code.hpp"
#include "emit/llvm/lower.hpp"
#include "emit/llvm/processor.hpp"

namespace strop::emit {
namespace {

// One kernel in LLVM. It shares nothing with any other, so kernels compile in parallel.
class Unit {
 public:
  Unit(const kernel::Kernel& kernel, const Target& target) {
    const Processor processor = processor_for(target.isa);
#if LLVM_VERSION_MAJOR >= 21
    const llvm::Triple triple(processor.triple);
#else
    const std::string triple = processor.triple;
#endif
    std::string problem;
    const llvm::Target* back_end = llvm::TargetRegistry::lookupTarget(triple, problem);
    ensure(back_end != nullptr, problem);
    machine_.reset(back_end->createTargetMachine(triple, processor.name, processor.features, {},
                                                 llvm::Reloc::PIC_, llvm::CodeModel::Small,
                                                 llvm::CodeGenOptLevel::Default));
    module_.setTargetTriple(triple);
    module_.setDataLayout(machine_->createDataLayout());

    lower(kernel, target, module_);
    llvm::raw_string_ostream complaints(problem);
    if (llvm::verifyModule(module_, &complaints)) bug("a kernel's LLVM IR is malformed: " + problem);
    tidy();
  }

  [[nodiscard]] std::string source() const {
    std::string text;
    llvm::raw_string_ostream stream(text);
    module_.print(stream, nullptr);
    return text;
  }

  Object object() {
    llvm::SmallVector<char, 0> bytes;
    llvm::raw_svector_ostream stream(bytes);
    llvm::legacy::PassManager passes;
    ensure(!machine_->addPassesToEmitFile(passes, stream, nullptr, llvm::CodeGenFileType::ObjectFile),
           "LLVM cannot write objects for a target");
    passes.run(module_);
    return {bytes.begin(), bytes.end()};
  }

 private:
  // Kernels arrive vectorised and unrolled, with their index arithmetic simplified and hoisted. Anything more
  // than this would only cost compile time.
  void tidy() {
    llvm::legacy::PassManager passes;
    passes.add(llvm::createPromoteMemoryToRegisterPass());
    passes.add(llvm::createEarlyCSEPass());
    passes.add(llvm::createDeadCodeEliminationPass());
    passes.run(module_);
  }

  llvm::LLVMContext context_;
  std::unique_ptr<llvm::TargetMachine> machine_;
  llvm::Module module_{"kernel", context_};
};

}  // namespace

Object compile_kernel(const kernel::Kernel& kernel, const Target& target) {
  return Unit(kernel, target).object();
}

std::string llvm_source(const kernel::Kernel& kernel, const Target& target) {
  return Unit(kernel, target).source();
}

}  // namespace strop::emit
