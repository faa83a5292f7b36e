// Errors, and the ownership of C handles. Include <finddb.hpp>.
#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "../finddb.h"

namespace finddb {

struct Error : std::runtime_error {
    explicit Error(finddb_status code) : runtime_error(finddb_last_error()), status(code) {}
    finddb_status status;
    finddb_store_error store_error = finddb_last_store_error();
};

// A callback throws this to fail one config. Any other exception ends the call.
struct Failure : std::runtime_error {
    Failure(finddb_outcome kind, const std::string &why) : runtime_error(why), outcome(kind) {}
    finddb_outcome outcome;
};

// Returns one of finddb.h's structs, with its struct_size set and the rest zero.
template <typename T>
T zeroed() {
    T value{};
    value.struct_size = sizeof value;
    return value;
}

namespace detail {

// An exception must not unwind through the library, so it waits here until the call returns.
inline thread_local std::exception_ptr thrown;

inline void check(finddb_status status) {
    if (thrown) std::rethrow_exception(std::exchange(thrown, nullptr));
    if (status != FINDDB_OK) throw Error(status);
}

template <typename Body>
int32_t outcome_of(Body body) noexcept try {
    body();
    return FINDDB_DONE;
} catch (const Failure &failure) {
    return finddb_fail(failure.outcome, failure.what());
} catch (...) {
    thrown = std::current_exception();
    return finddb_fail(FINDDB_ABORT, "it threw an exception");
}

// Calls a function whose last argument receives its result.
template <typename T, typename Function, typename... Arguments>
T result_of(Function function, Arguments... arguments) {
    T value{};
    check(function(arguments..., &value));
    return value;
}

// Calls a function whose last argument receives a handle.
template <typename T, typename Function, typename... Arguments>
std::unique_ptr<T, void (*)(T *)> make(void (*destroy)(T *), Function function,
                                       Arguments... arguments) {
    T *made = nullptr;
    const finddb_status status = function(arguments..., &made);
    std::unique_ptr<T, void (*)(T *)> owned(made, destroy);
    check(status);
    return owned;
}

// A handle that can be changed has one owner.
template <typename T>
class Unique {
public:
    Unique(std::unique_ptr<T, void (*)(T *)> handle) : handle_(std::move(handle)) {}
    T *get() { return handle_.get(); }
    const T *get() const { return handle_.get(); }

private:
    std::unique_ptr<T, void (*)(T *)> handle_;
};

template <typename T>
class Shared {
public:
    explicit Shared(std::shared_ptr<const T> handle) : handle_(std::move(handle)) {}
    // Refers to `part`, and keeps its owner alive.
    Shared(const std::shared_ptr<const void> &owner, const T *part) : handle_(owner, part) {}
    const T *get() const { return handle_.get(); }

protected:
    std::shared_ptr<const T> handle_;
};

// A callback only borrows its arguments, so that a timed run allocates nothing. A copy of one owns
// its data.
template <typename T, finddb_status (*copy)(const T *, T **), void (*destroy)(T *)>
class Lendable : public Shared<T> {
public:
    using Shared<T>::Shared;
    Lendable(const Lendable &other) : Shared<T>(other.owned()) {}
    Lendable &operator=(const Lendable &other) {
        this->handle_ = other.owned();
        return *this;
    }

private:
    std::shared_ptr<const T> owned() const {
        if (this->handle_.use_count() > 0) return this->handle_;
        return make(destroy, copy, this->get());
    }
};

template <typename T, typename Function>
auto map(const std::vector<T> &items, Function function) {
    std::vector<decltype(function(items[0]))> all;
    for (const T &item : items) all.push_back(function(item));
    return all;
}

inline std::vector<const char *> c_strings(const std::vector<std::string> &texts) {
    return map(texts, [](const std::string &text) { return text.c_str(); });
}

inline const char *or_null(const std::string &text) {
    return text.empty() ? nullptr : text.c_str();
}

}  // namespace detail

using Text = const std::string &;

}  // namespace finddb
