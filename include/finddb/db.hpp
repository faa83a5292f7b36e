// Settings, look-ups and their answers. Include <finddb.hpp>.
#pragma once

#include "solvers.hpp"

namespace finddb {

struct Settings : detail::Unique<finddb_settings> {
    using Unique::Unique;
    Settings() : Unique(detail::make(finddb_settings_destroy, finddb_settings_create)) {}
    Settings &set(Text name, Text value) {
        return change(finddb_settings_set, name.c_str(), value.c_str());
    }
    Settings &find_mode(finddb_find_mode mode, Text primitive = "") {
        return change(finddb_settings_set_find_mode, detail::or_null(primitive), mode);
    }
    Settings &enforce(finddb_enforce action) { return change(finddb_settings_set_enforce, action); }
    Settings &benchmarking(bool on) { return change(finddb_settings_set_benchmarking, on); }
    Settings &workspace_limit(uint64_t bytes) {
        return change(finddb_settings_set_workspace_limit, bytes);
    }
    Settings &default_workspace(uint64_t bytes) {
        return change(finddb_settings_set_default_workspace, bytes);
    }
    uint64_t selected_workspace() const {
        return detail::result_of<uint64_t>(finddb_settings_selected_workspace, get());
    }
    finddb_policy policy(Text primitive = "") const {
        auto out = zeroed<finddb_policy>();
        detail::check(finddb_settings_get_policy(get(), primitive.c_str(), &out));
        return out;
    }

private:
    template <typename Function, typename... Arguments>
    Settings &change(Function function, Arguments... arguments) {
        detail::check(function(get(), arguments...));
        return *this;
    }
};

struct Builder : detail::Unique<finddb_builder> {
    Builder() : Unique(detail::make(finddb_builder_destroy, finddb_builder_create)) {}
    Builder &set(Text name, Text value) {
        detail::check(finddb_builder_set(get(), name.c_str(), value.c_str()));
        return *this;
    }
    Builder &solvers(const Solvers &solvers) {
        detail::check(finddb_builder_set_solvers(get(), solvers.get()));
        return *this;
    }
};

struct Answer : detail::Shared<finddb_answer> {
    using Shared::Shared;
    std::string solver() const { return finddb_answer_solver(get()); }
    Config config() const { return {handle_, finddb_answer_config(get())}; }
    double time_ms() const { return finddb_answer_time_ms(get()); }
    double objective() const { return finddb_answer_objective(get()); }
    uint64_t workspace() const { return finddb_answer_workspace(get()); }
    std::string source() const { return finddb_answer_source(get()); }
    bool checked() const { return finddb_answer_checked(get()); }
    std::vector<std::string> uncompared() const {
        std::vector<std::string> all;
        while (auto *name = finddb_answer_uncompared(get(), all.size())) all.push_back(name);
        return all;
    }
    bool provisional() const { return finddb_answer_provisional(get()); }
    size_t measured() const { return finddb_answer_measured(get()); }
    // Returns this answer and its runners-up, best first.
    std::vector<Answer> ranked() const {
        std::vector<Answer> all;
        for (auto *it = get(); it; it = finddb_answer_runner_up(it)) all.emplace_back(handle_, it);
        return all;
    }
};

struct Plan : detail::Shared<finddb_plan> {
    using Shared::Shared;
    uint64_t buffer_bytes(size_t index) const { return finddb_plan_buffer_bytes(get(), index); }
    void run(const std::vector<finddb_buffer> &buffers, finddb_buffer workspace = {},
             void *stream = nullptr) const {
        detail::check(finddb_plan_run(get(), buffers.data(), buffers.size(), workspace, stream));
    }
};

// The options of one call. It converts from settings, and borrows all that it is given.
struct Request : finddb_request {
    Request() : finddb_request(zeroed<finddb_request>()) {}
    Request(const Settings &own) : Request() { settings = own.get(); }
    Request &among(const Solvers &own) {
        solvers = own.get();
        return *this;
    }
    Request &on_stream(void *own) {
        stream = own;
        return *this;
    }
};

struct Db : detail::Shared<finddb_db> {
    explicit Db(const Builder &builder = {})
        : Shared(detail::make(finddb_close, finddb_open, builder.get())) {}
    Answer find(const Problem &problem, const Request &request = {}) const {
        return Answer(
            detail::make(finddb_answer_destroy, finddb_find, get(), problem.get(), &request));
    }
    Answer search(const Problem &problem, const Request &request = {}) const {
        return Answer(
            detail::make(finddb_answer_destroy, finddb_search, get(), problem.get(), &request));
    }
    Plan plan(const Problem &problem, const Answer &answer) const {
        return Plan(detail::make(finddb_plan_destroy, finddb_plan_create, get(), problem.get(),
                                 answer.get()));
    }
    uint64_t default_workspace(const Problem &problem, const Request &request = {}) const {
        return detail::result_of<uint64_t>(finddb_default_workspace, get(), problem.get(),
                                           &request);
    }
    void record(const Problem &problem, Text solver, Text config, const std::vector<float> &ms,
                bool checked, const Request &request = {}) const {
        detail::check(finddb_record(get(), problem.get(), &request, solver.c_str(), config.c_str(),
                                    ms.data(), ms.size(), checked));
    }
    Settings effective_settings(const Settings &own = {}) const {
        return detail::make(finddb_settings_destroy, finddb_effective_settings, get(), own.get());
    }
    void flush() const { detail::check(finddb_flush(get())); }
    void sync() const { detail::check(finddb_sync(get())); }
};

}  // namespace finddb
