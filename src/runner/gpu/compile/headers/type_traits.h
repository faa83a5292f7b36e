// Stands in for <type_traits>, <limits> and <utility> under NVRTC, with the toolkit's libcu++.
#include <cuda/std/limits>
#include <cuda/std/type_traits>
#include <cuda/std/utility>

namespace std {
#define FINDDB_TYPE(name) using ::cuda::std::name; using ::cuda::std::name##_t;
#define FINDDB_TEST(name) using ::cuda::std::name; using ::cuda::std::name##_v;
FINDDB_TYPE(common_type) FINDDB_TYPE(conditional) FINDDB_TYPE(decay) FINDDB_TYPE(enable_if)
FINDDB_TYPE(make_signed) FINDDB_TYPE(make_unsigned) FINDDB_TYPE(remove_const) FINDDB_TYPE(remove_cv)
FINDDB_TYPE(remove_pointer) FINDDB_TYPE(underlying_type)
FINDDB_TEST(is_arithmetic) FINDDB_TEST(is_base_of) FINDDB_TEST(is_const) FINDDB_TEST(is_convertible)
FINDDB_TEST(is_enum) FINDDB_TEST(is_floating_point) FINDDB_TEST(is_integral) FINDDB_TEST(is_pointer)
FINDDB_TEST(is_same) FINDDB_TEST(is_signed) FINDDB_TEST(is_trivially_copyable) FINDDB_TEST(is_unsigned)
#undef FINDDB_TYPE
#undef FINDDB_TEST
using ::cuda::std::bool_constant; using ::cuda::std::declval; using ::cuda::std::false_type;
using ::cuda::std::index_sequence; using ::cuda::std::integer_sequence;
using ::cuda::std::integral_constant; using ::cuda::std::make_index_sequence;
using ::cuda::std::make_integer_sequence; using ::cuda::std::make_pair;
using ::cuda::std::numeric_limits; using ::cuda::std::pair; using ::cuda::std::remove_reference_t;
using ::cuda::std::swap; using ::cuda::std::true_type; using ::cuda::std::void_t;
}
