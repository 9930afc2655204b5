// Kernels, and launching them.
#pragma once

#include <array>
#include <concepts>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include <heddle/kernel/hopper.h>
#include <heddle/kernel/view.h>
#include <heddle/runtime.h>

namespace heddle::kernel {

/// One to three sizes, x first.
struct Extent {
  /// Not given.
  Extent() = default;
  template <std::integral... Size>
    requires(sizeof...(Size) >= 1 && sizeof...(Size) <= 3)
  Extent(Size... given) : sizes{static_cast<std::int64_t>(given)...}, axes(sizeof...(Size)) {
    for (int axis = axes; axis < 3; ++axis) sizes.at(axis) = 1;
  }

  std::array<std::int64_t, 3> sizes{};
  int axes = 0;  ///< How many sizes were given.

  bool given() const { return axes > 0; }
};

/// A size in bytes, from an integer of any type.
struct Bytes {
  template <std::integral Size = int>
  Bytes(Size given = 0) : count(static_cast<std::int64_t>(given)) {}

  std::int64_t count;
};

struct KernelOptions {
  /// Threads a block. By default 256, as 16 x 16 for a launch of threads on two or three axes.
  Extent block{};
  /// Blocks a cluster, along x. Past 1 it needs `Feature::clusters`.
  int cluster = 1;
  /// Limits a thread's registers so that this many blocks fit on one multiprocessor.
  int resident_blocks = 0;
};

/// Give `threads` or `blocks`. A launch of none does nothing.
struct LaunchOptions {
  /// Rounded up to whole blocks.
  Extent threads{};
  Extent blocks{};
  /// For a kernel that has no block size of its own.
  Extent block{};
  /// The size of `Shared<T>::dynamic()`.
  Bytes shared_bytes = 0;
};

/// The argument for a `TensorMap`: tiles are cut from the view's last two axes. The last has
/// stride 1, and the start and the other strides are multiples of 16 bytes.
struct TiledView {
  View view;
  TileLayout layout;
  /// Whether loads of f32 round to the nearest tf32. The matrix instructions would truncate.
  bool rounds_to_tf32 = false;
  /// For tiles whose rows run through several axes, the last fastest: how many places they span of
  /// the axes before the view's last, up to 256 each. The product is `layout.rows`.
  Shape box{};

  /// Whether a view meets those conditions.
  static bool accepts(const View& view);
};

/// What a kernel is specialised on about one argument. Sizes, addresses and values are not.
struct ArgumentClass {
  enum class Kind : std::uint8_t { scalar, buffer, tensor_map, view };

  Kind kind = Kind::scalar;
  DType dtype = DType::u8;
  bool writable = false;
  bool aligned = true;  ///< The buffer starts at a multiple of 16 bytes.
  bool small = true;    ///< It has fewer than 2^31 elements.
  int rank = 0;
  TileLayout layout{};
  // For a view, a bit for each axis: whose stride is 1, is 0, or else is a multiple of 16 bytes.
  std::uint32_t unit_axes = 0;
  std::uint32_t zero_axes = 0;
  std::uint32_t aligned_axes = 0;

  friend bool operator==(const ArgumentClass&, const ArgumentClass&) = default;
};

/// An argument of an `AnyKernel`.
class Argument {
 public:
  /// Converts as a constant in a kernel does.
  static Argument scalar(DType dtype, const Operand<>& number);
  static Argument buffer(const AnyBuffer& buffer, bool writable);
  /// Throws `ValueError` unless it has the `dtype` and the `rank`, where those are given.
  static Argument view(const View& view, bool writable, std::optional<DType> dtype = std::nullopt,
                       int rank = kAnyRank);
  static Argument tensor_map(const TiledView& tiled, bool writable);

  const ArgumentClass& argument_class() const { return class_; }

 private:
  friend struct Binding;
  ArgumentClass class_;
  std::uint64_t bits_ = 0;  // A scalar's, or whether a tensor map rounds.
  AnyBuffer buffer_;
  View view_;
  Shape box_;
};

namespace detail {

/// What a parameter's type says about its argument.
struct Expectation {
  std::optional<Type> type = std::nullopt;
  int rank = kAnyRank;
};

template <class T>
constexpr Expectation expectation(const Val<T>* /*parameter*/) {
  return {Traits<T>::type};
}
template <class T>
constexpr Expectation expectation(const In<T>* /*parameter*/) {
  return {Traits<T>::type};
}
template <class T, int Rank>
constexpr Expectation expectation(const InView<T, Rank>* /*parameter*/) {
  return {Traits<T>::type, Rank};
}
constexpr Expectation expectation(const AnyView* /*parameter*/) { return {}; }

}  // namespace detail

/// The parameters of the kernel being traced.
class Parameters {
 public:
  Parameters(std::span<const ArgumentClass> classes, std::span<const detail::Traces> traces)
      : classes_(classes), traces_(traces) {}

  /// Parameter `index` as a `Val`, `In`, `InOut`, `Out`, one of their views, or a `TensorMap`.
  /// Throws `ValueError` unless its argument is of that kind, dtype and rank.
  template <class P>
  P get(std::size_t index) const {
    using Kind = ArgumentClass::Kind;
    if constexpr (std::is_base_of_v<TensorMap, P>) {
      const ArgumentClass& about = require(index, Kind::tensor_map);
      return P(traces_[index].handle, about.layout, about.rank);
    } else if constexpr (std::is_base_of_v<AnyView, P>) {
      require(index, Kind::view, detail::expectation(static_cast<const P*>(nullptr)));
      return P(AnyView(traces_[index]));
    } else {
      require(index, Traced<P> ? Kind::scalar : Kind::buffer,
              detail::expectation(static_cast<const P*>(nullptr)));
      return P(traces_[index].handle);
    }
  }
  const ArgumentClass& describe(std::size_t index) const;

 private:
  const ArgumentClass& require(std::size_t index, ArgumentClass::Kind kind,
                               const detail::Expectation& expected = {}) const;

  std::span<const ArgumentClass> classes_;
  std::span<const detail::Traces> traces_;
};

enum class Language : std::uint8_t {
  native,  ///< CUDA C++ for `cuda`, HIP C++ for `hip`, WGSL for `webgpu`, and C for `cpu`.
  ptx,     ///< For `cuda`, as the direct compiler writes it.
};

/// A typical device of an architecture, which need not be present: "sm_75", "sm_80", "sm_86",
/// "sm_89", "sm_90a", "sm_100" or "sm_120"; "gfx90a", "gfx942" or "gfx1100"; a CPU's "avx512",
/// "avx2" or "portable"; or "wgsl".
Target named_target(std::string_view architecture);

/// A kernel whose signature is whatever it is launched with. It keeps its body, and traces and
/// compiles it at first use, once for each device and list of argument classes. Copies share that.
class AnyKernel {
 public:
  AnyKernel(std::string name, const KernelOptions& options,
            std::function<void(const Parameters&)> body);

  void launch(const Stream& stream, const LaunchOptions& options,
              std::span<const Argument> arguments) const;

  /// The optimised IR as text, for the kernel's own block size or else 256. It needs no device.
  std::string ir(const Target& target, std::span<const ArgumentClass> signature) const;
  /// The source that the target's compiler would be given. It needs no device either. Throws
  /// `UnsupportedError` for what the target lacks.
  std::string source(const Target& target, std::span<const ArgumentClass> signature,
                     Language language = Language::native) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

namespace detail {

template <class T>
DType usual_dtype() {
  static_assert(Element<T>, "a Dynamic parameter has no usual dtype; pass example arguments");
  return Traits<T>::type.value_or(Type()).dtype;
}

/// How a parameter's type gives its class and its argument.
template <class P>
struct Parameter {
  static_assert(std::is_base_of_v<TensorMap, P>,
                "a kernel's parameters are Val, In, InOut, Out, their views, or TensorMap");
  using Host = TiledView;
  static ArgumentClass usual() {
    static_assert(std::is_void_v<P>, "a TensorMap has no usual layout; pass example arguments");
    return {};
  }
  static Argument bind(const Host& tiled) {
    return Argument::tensor_map(tiled, std::is_same_v<P, OutTensorMap>);
  }
};
template <Element T>
struct Parameter<Val<T>> {
  using Host = Operand<T>;
  static ArgumentClass usual() { return {.dtype = dtype_of<T>}; }
  static Argument bind(const Host& number) {
    Operand<> any;
    static_cast<Input&>(any) = number;
    return Argument::scalar(dtype_of<T>, any);
  }
};
template <class T>
struct HostBuffer {
  using Type = Buffer<T>;
};
template <>
struct HostBuffer<Dynamic> {
  using Type = AnyBuffer;
};
template <template <class> class Memory, class T>
  requires std::is_base_of_v<In<T>, Memory<T>>
struct Parameter<Memory<T>> {
  static constexpr bool kWritable = std::is_base_of_v<InOut<T>, Memory<T>>;
  using Host = typename HostBuffer<T>::Type;
  static ArgumentClass usual() {
    return {ArgumentClass::Kind::buffer, usual_dtype<T>(), kWritable};
  }
  static Argument bind(const Host& buffer) { return Argument::buffer(buffer, kWritable); }
};

template <template <class, int> class Array, class T, int Rank>
  requires std::is_base_of_v<InView<T, Rank>, Array<T, Rank>>
struct Parameter<Array<T, Rank>> {
  static constexpr bool kWritable = std::is_base_of_v<InOutView<T, Rank>, Array<T, Rank>>;
  using Host = View;
  static ArgumentClass usual() {
    static_assert(Rank != kAnyRank,
                  "a view of any rank has no usual class; pass example arguments");
    const std::uint32_t last = (1U << Rank) / 2;
    return {.kind = ArgumentClass::Kind::view,
            .dtype = usual_dtype<T>(),
            .writable = kWritable,
            .rank = Rank,
            .unit_axes = last,
            .aligned_axes = (1U << Rank) - 1 - last};
  }
  static Argument bind(const Host& view) {
    constexpr std::optional<Type> type = Traits<T>::type;
    return Argument::view(view, kWritable, type ? std::optional(type->dtype) : std::nullopt, Rank);
  }
};

template <class F, class... P>
auto signature_of(void (F::*)(P...) const) -> void (*)(std::remove_cvref_t<P>...);
template <class... P>
auto signature_of(void (*)(P...)) -> void (*)(std::remove_cvref_t<P>...);
template <class F>
auto signature_of(const F&) -> decltype(signature_of(&F::operator()));
template <class F>
struct CheckedSignature {
  static_assert(
      requires { signature_of(std::declval<F>()); },
      "a kernel's body returns nothing, is not mutable, and names its parameters' types, as in "
      "[](In<float> x); for any dtype, write In<Dynamic>");
  using Type = std::remove_pointer_t<decltype(signature_of(std::declval<F>()))>;
};
template <class F>
using SignatureOf = typename CheckedSignature<F>::Type;

}  // namespace detail

template <class Signature>
class Kernel;

/// A kernel with a typed launch, deduced from its lambda. A `Val<T>` parameter takes a host number,
/// and `In<T>`, `InOut<T>` and `Out<T>` take a `Buffer<T>`, or any buffer if `T` is `Dynamic`.
/// Their views take a `View`. Buffers may overlap. The lambda is kept, so capture host values by
/// copy.
template <class... P>
class Kernel<void(P...)> {
 public:
  template <class Body>
  Kernel(std::string name, Body body) : Kernel(std::move(name), {}, std::move(body)) {}

  template <class Body>
  Kernel(std::string name, const KernelOptions& options, Body body)
      : kernel_(std::move(name), options, [body = std::move(body)](const Parameters& parameters) {
          [&]<std::size_t... I>(std::index_sequence<I...>) {
            body(parameters.get<P>(I)...);
          }(std::index_sequence_for<P...>{});
        }) {}

  /// Queues the kernel, compiling it first if need be.
  void launch(const Stream& stream, const LaunchOptions& options,
              const typename detail::Parameter<P>::Host&... arguments) const {
    const std::array<Argument, sizeof...(P)> bound{detail::Parameter<P>::bind(arguments)...};
    kernel_.launch(stream, options, bound);
  }

  /// As `AnyKernel`'s, for aligned, row-major arguments of under 2^31 elements.
  std::string ir(const Target& target) const { return kernel_.ir(target, usual()); }
  std::string source(const Target& target, Language language = Language::native) const {
    return kernel_.source(target, usual(), language);
  }
  /// The same for arguments like these, which may be on any device.
  std::string ir(const Target& target, const typename detail::Parameter<P>::Host&... like) const
    requires(sizeof...(P) > 0)
  {
    return kernel_.ir(target, classes(like...));
  }
  std::string source(const Target& target, Language language,
                     const typename detail::Parameter<P>::Host&... like) const
    requires(sizeof...(P) > 0)
  {
    return kernel_.source(target, classes(like...), language);
  }

 private:
  using Classes = std::array<ArgumentClass, sizeof...(P)>;
  static Classes usual() { return {detail::Parameter<P>::usual()...}; }
  static Classes classes(const typename detail::Parameter<P>::Host&... like) {
    return {detail::Parameter<P>::bind(like).argument_class()...};
  }

  AnyKernel kernel_;
};

template <class Body>
Kernel(std::string, Body) -> Kernel<detail::SignatureOf<Body>>;
template <class Body>
Kernel(std::string, const KernelOptions&, Body) -> Kernel<detail::SignatureOf<Body>>;

}  // namespace heddle::kernel
