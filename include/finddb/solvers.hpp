// A host's own solvers. Include <finddb.hpp>.
#pragma once

#include "problems.hpp"

namespace finddb {

struct KernelOptions : detail::Unique<finddb_kernel_options> {
    explicit KernelOptions(Text list = "")
        : Unique(detail::make(finddb_kernel_options_destroy, finddb_kernel_options_create,
                              list.c_str())) {}
    KernelOptions &set(Text name, Text value) {
        detail::check(finddb_kernel_options_set(get(), name.c_str(), value.c_str()));
        return *this;
    }
    std::string value(Text name) const {
        return detail::result_of<const char *>(finddb_kernel_options_get, get(), name.c_str());
    }
    std::string text() const { return finddb_kernel_options_text(get()); }
};

struct Space : detail::Unique<finddb_space> {
    using Unique::Unique;
    Space() : Unique(detail::make(finddb_space_destroy, finddb_space_create)) {}
    static Space opaque(const std::vector<std::string> &texts) {
        const auto all = detail::c_strings(texts);
        return Space(
            detail::make(finddb_space_destroy, finddb_space_create_opaque, all.data(), all.size()));
    }
    Space &integers(Text name, const std::vector<int64_t> &all) {
        detail::check(finddb_space_add_ints(get(), name.c_str(), all.data(), all.size()));
        return *this;
    }
    Space &words(Text name, const std::vector<std::string> &values) {
        const auto all = detail::c_strings(values);
        detail::check(finddb_space_add_words(get(), name.c_str(), all.data(), all.size()));
        return *this;
    }
    Space &where(Text expression) {
        detail::check(finddb_space_restrict(get(), expression.c_str()));
        return *this;
    }
};

// One argument of a kernel. A value is copied byte for byte, so give it the kernel's own type.
struct Argument {
    template <typename T>
    static Argument value(const T &value) {
        static_assert(std::is_trivially_copyable_v<T>);
        const auto *first = reinterpret_cast<const char *>(&value);
        return {FINDDB_ARGUMENT_VALUE, sizeof value, {first, first + sizeof value}};
    }
    static Argument buffer(size_t number) { return {FINDDB_ARGUMENT_BUFFER, number, {}}; }
    static Argument workspace(size_t offset = 0) { return {FINDDB_ARGUMENT_WORKSPACE, offset, {}}; }
    uint32_t kind;
    size_t number;
    std::vector<char> bytes;
};

struct Launch {
    std::string kernel;
    uint32_t grid[3] = {}, block[3] = {};
    std::vector<Argument> arguments = {};
    uint32_t shared_memory = 0;
    std::vector<std::string> options = {};
    uint32_t cluster = 1;
};

// The fields of a finddb_solver. `check` throws a Failure if the output is wrong.
struct Solver {
    template <typename T>
    using Callback = std::function<T(const Problem &, const Config &)>;
    std::string name, version, source, include;
    std::optional<Space> space;
    bool is_specialised = false, is_nondeterministic = false, is_deterministic = false;
    std::function<bool(const Problem &)> applies;
    std::function<std::string(const Problem &)> default_config;
    Callback<bool> valid;
    Callback<uint64_t> workspace;
    Callback<void> run, check;
    Callback<double> time;
    Callback<std::vector<Launch>> launches;
};

namespace detail {

// Calls one of a Solver's functions, and passes what it returns to `keep`.
template <auto function, typename Keep>
int32_t call(void *solver, const finddb_problem *problem, const finddb_config *config, Keep keep) {
    return outcome_of([&] {
        keep((static_cast<Solver *>(solver)->*function)(Problem(nullptr, problem),
                                                        Config(nullptr, config)));
    });
}

template <auto function>
int32_t run(void *solver, const finddb_problem *problem, const finddb_config *config) {
    return outcome_of([&] {
        (static_cast<Solver *>(solver)->*function)(Problem(nullptr, problem),
                                                   Config(nullptr, config));
    });
}

template <auto function, typename T>
int32_t give(void *solver, const finddb_problem *problem, const finddb_config *config, T *out) {
    return call<function>(solver, problem, config, [&](T value) { *out = value; });
}

inline bool applies(void *solver, const finddb_problem *problem) {
    bool holds = false;
    outcome_of([&] { holds = static_cast<Solver *>(solver)->applies(Problem(nullptr, problem)); });
    return holds;
}

inline bool valid(void *solver, const finddb_problem *problem, const finddb_config *config) {
    bool holds = false;
    give<&Solver::valid>(solver, problem, config, &holds);
    return holds;
}

inline int32_t default_config(void *solver, const finddb_problem *problem, char *text,
                              size_t size) {
    return outcome_of([&] {
        static_cast<Solver *>(solver)->default_config(Problem(nullptr, problem)).copy(text, size);
    });
}

inline void add(finddb_program *program, const Launch &given) {
    const auto options = c_strings(given.options);
    const auto arguments = map(given.arguments, [](const Argument &it) {
        return finddb_argument{it.kind, it.number, it.bytes.data()};
    });
    auto launch = zeroed<finddb_launch>();
    launch.kernel = given.kernel.c_str(), launch.shared_memory = given.shared_memory;
    launch.cluster = given.cluster;
    for (int at = 0; at < 3; at++)
        launch.grid[at] = given.grid[at], launch.block[at] = given.block[at];
    launch.arguments = arguments.data(), launch.argument_count = arguments.size();
    launch.options = options.data(), launch.option_count = options.size();
    check(finddb_program_add(program, &launch));
}

inline int32_t launches(void *solver, const finddb_problem *problem, const finddb_config *config,
                        finddb_program *program) {
    return call<&Solver::launches>(solver, problem, config, [&](const std::vector<Launch> &all) {
        for (const Launch &launch : all) add(program, launch);
    });
}

}  // namespace detail

struct Solvers : detail::Unique<finddb_solvers> {
    Solvers() : Unique(detail::make(finddb_solvers_destroy, finddb_solvers_create)) {}
    Solvers &add_built_in() {
        detail::check(finddb_solvers_add_built_in(get()));
        return *this;
    }
    Solvers &add(Solver given) {
        auto own = std::make_unique<Solver>(std::move(given));
        auto it = zeroed<finddb_solver>();
        it.name = own->name.c_str();
        it.version = detail::or_null(own->version);
        it.source = detail::or_null(own->source);
        it.include = detail::or_null(own->include);
        it.space = own->space ? own->space->get() : nullptr;
        it.is_specialised = own->is_specialised;
        it.is_nondeterministic = own->is_nondeterministic;
        it.is_deterministic = own->is_deterministic;
        if (own->applies) it.applies = detail::applies;
        if (own->default_config) it.default_config = detail::default_config;
        if (own->valid) it.valid = detail::valid;
        if (own->workspace) it.workspace = detail::give<&Solver::workspace, uint64_t>;
        if (own->run) it.run = detail::run<&Solver::run>;
        if (own->check) it.check = detail::run<&Solver::check>;
        if (own->time) it.time = detail::give<&Solver::time, double>;
        if (own->launches) it.launches = detail::launches;
        it.user_data = own.get();
        it.release = [](void *solver) { delete static_cast<Solver *>(solver); };
        const finddb_status status = finddb_solvers_add(get(), &it);
        if (status == FINDDB_OK) own.release();
        detail::check(status);
        return *this;
    }
    // Each of these two returns the problems that the spec lists.
    std::vector<Problem> add_spec_file(Text path) {
        return add_spec(path.c_str(), nullptr, nullptr);
    }
    std::vector<Problem> add_spec_text(Text toml, Text source = "") {
        return add_spec(nullptr, toml.c_str(), detail::or_null(source));
    }
    Solvers &kernel_options(const KernelOptions &options) {
        detail::check(finddb_solvers_set_kernel_options(get(), options.get()));
        return *this;
    }

private:
    std::vector<Problem> add_spec(const char *path, const char *text, const char *source) {
        auto spec = zeroed<finddb_spec>();
        spec.path = path, spec.text = text, spec.source = source;
        return detail::problems(finddb_solvers_add_spec, get(), &spec);
    }
};

}  // namespace finddb
