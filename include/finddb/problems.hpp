// Problems and configs. Include <finddb.hpp>.
#pragma once

#include "handles.hpp"

namespace finddb {

// Returns a packed fp32 GEMM with an alpha of 1 and a beta of 0.
inline finddb_gemm gemm(uint32_t m, uint32_t n, uint32_t k) {
    auto value = zeroed<finddb_gemm>();
    value.m = m, value.n = n, value.k = k, value.alpha = 1;
    return value;
}

struct Config : detail::Lendable<finddb_config, finddb_config_copy, finddb_config_destroy> {
    using Lendable::Lendable;
    std::string text() const { return finddb_config_text(get()); }
    int64_t integer(Text name) const {
        return detail::result_of<int64_t>(finddb_config_int, get(), name.c_str());
    }
    std::string word(Text name) const {
        return detail::result_of<const char *>(finddb_config_word, get(), name.c_str());
    }
};

struct Problem : detail::Lendable<finddb_problem, finddb_problem_copy, finddb_problem_destroy> {
    using Lendable::Lendable;
    Problem(const finddb_conv &conv) : Lendable(make(finddb_problem_conv, &conv)) {}
    Problem(const finddb_gemm &gemm) : Lendable(make(finddb_problem_gemm, &gemm)) {}
    static Problem parse(Text key) { return Problem(make(finddb_problem_parse, key.c_str())); }
    static Problem grouped(const std::vector<finddb_gemm> &members) {
        const auto all = detail::map(members, [](const finddb_gemm &it) { return &it; });
        return Problem(make(finddb_problem_grouped_gemm, all.data(), all.size()));
    }
    static Problem of(Text primitive, const std::vector<std::pair<std::string, int64_t>> &fields) {
        const auto names = detail::map(fields, [](auto &it) { return it.first.c_str(); });
        const auto values = detail::map(fields, [](auto &it) { return it.second; });
        return Problem(make(finddb_problem_create, primitive.c_str(), names.data(), values.data(),
                            names.size()));
    }

    std::string key() const { return finddb_problem_key(get()); }
    std::string primitive() const { return finddb_problem_primitive(get()); }
    bool is_plain() const { return finddb_problem_is_plain(get()); }
    size_t gemm_count() const { return finddb_problem_gemm_count(get()); }
    finddb_conv conv() const {
        auto conv = zeroed<finddb_conv>();
        detail::check(finddb_problem_get_conv(get(), &conv));
        return conv;
    }
    finddb_gemm gemm(size_t member = 0) const {
        auto gemm = zeroed<finddb_gemm>();
        detail::check(finddb_problem_get_gemm(get(), member, &gemm));
        return gemm;
    }
    int64_t integer(Text name) const {
        return detail::result_of<int64_t>(finddb_problem_int, get(), name.c_str());
    }
    std::string word(Text name) const {
        return detail::result_of<const char *>(finddb_problem_word, get(), name.c_str());
    }

private:
    template <typename... Arguments>
    static std::shared_ptr<const finddb_problem> make(Arguments... arguments) {
        return detail::make(finddb_problem_destroy, arguments...);
    }
};

namespace detail {
template <typename... Arguments>
std::vector<Problem> problems(Arguments... arguments) {
    const std::shared_ptr<finddb_problems> list = make(finddb_problems_destroy, arguments...);
    std::vector<Problem> all;
    while (auto *next = finddb_problems_at(list.get(), all.size())) all.emplace_back(list, next);
    return all;
}
}  // namespace detail

inline std::vector<Problem> read_problems(Text input) {
    return detail::problems(finddb_problems_read, input.c_str());
}

struct Factory : detail::Unique<finddb_factory> {
    explicit Factory(Text ini = "")
        : Unique(detail::make(finddb_factory_destroy, finddb_factory_create, ini.c_str())) {}
    Factory &set(Text name, Text value) {
        detail::check(finddb_factory_set(get(), name.c_str(), value.c_str()));
        return *this;
    }
    std::vector<Problem> problems() const {
        return detail::problems(finddb_factory_problems, get());
    }
    uint64_t workspace() const { return finddb_factory_workspace(get()); }
};

}  // namespace finddb
