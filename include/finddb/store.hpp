// The maintenance of stores. Include <finddb.hpp>.
#pragma once

#include "db.hpp"

namespace finddb {

// One record of what a Store's function gives. A field that is null has the empty text.
class Record : public detail::Shared<finddb_results> {
public:
    Record(std::shared_ptr<const finddb_results> all, size_t at)
        : Shared(std::move(all)), at_(at) {}
    std::string json() const { return finddb_results_json(get(), at_); }
    std::string text(Text name) const {
        auto *text = detail::result_of<const char *>(finddb_results_text, get(), at_, name.c_str());
        return text ? text : "";
    }
    uint64_t number(Text name) const {
        return detail::result_of<uint64_t>(finddb_results_number, get(), at_, name.c_str());
    }

private:
    size_t at_;
};

struct Store : detail::Shared<finddb_store> {
    using Records = std::vector<Record>;
    explicit Store(const Builder &builder = {})
        : Shared(detail::make(finddb_store_close, finddb_store_open, builder.get())) {}
    Records import(const std::vector<std::string> &files,
                   const finddb_import_options *options = nullptr) const {
        return call(finddb_store_import, detail::c_strings(files).data(), files.size(), options);
    }
    Records merge(const std::vector<std::string> &others) const {
        return call(finddb_store_merge, detail::c_strings(others).data(), others.size());
    }
    Record pack(Text file, const finddb_pack_options *options = nullptr) const {
        return call(finddb_store_pack, file.c_str(), options).at(0);
    }
    Records ban(const finddb_rule_scope &scope, Text reason = "") const {
        return call(finddb_store_ban, &scope, reason.c_str());
    }
    Records unban(const finddb_rule_scope &scope, bool narrower = false) const {
        return call(finddb_store_unban, &scope, narrower);
    }
    Records misses(const finddb_filter *filter = nullptr) const {
        return call(finddb_store_misses, filter);
    }
    Record explain(const Problem &problem) const {
        return call(finddb_store_explain, problem.get()).at(0);
    }
    Records coverage(const std::vector<Problem> &problems,
                     const finddb_coverage_options *options = nullptr) const {
        const auto all = detail::map(problems, [](const Problem &it) { return it.get(); });
        return call(finddb_store_coverage, all.data(), all.size(), options);
    }
    Records stale(const finddb_filter *filter = nullptr, Text toolchain = "") const {
        return call(finddb_store_stale, filter, detail::or_null(toolchain));
    }

private:
    template <typename Function, typename... Arguments>
    Records call(Function function, Arguments... arguments) const {
        const std::shared_ptr<const finddb_results> all =
            detail::make(finddb_results_destroy, function, get(), arguments...);
        Records records;
        while (records.size() < finddb_results_count(all.get()))
            records.emplace_back(all, records.size());
        return records;
    }
};

}  // namespace finddb
