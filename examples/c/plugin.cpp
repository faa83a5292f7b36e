// A convolution plug-in for a framework that gives it a benchmarking flag and a workspace limit.
// It runs on the CPU. On a GPU, pass device pointers and the framework's stream.
#include <finddb.h>

#include <algorithm>
#include <cstddef>
#include <iostream>
#include <memory>
#include <optional>
#include <stdexcept>
#include <vector>

void must(finddb_status status) {
    if (status != FINDDB_OK) throw std::runtime_error(finddb_last_error());
}

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T *)>;

// Calls a function whose last argument receives a handle.
template <typename T, typename Create, typename... Arguments>
Owned<T> make(void (*destroy)(T *), Create create, Arguments... arguments) {
    T *handle = nullptr;
    must(create(arguments..., &handle));
    return {handle, destroy};
}

struct ExecutionSettings {
    bool benchmarking = false;
    std::optional<size_t> workspaceLimit;
};

class Convolution {
public:
    Convolution(const finddb_db *db, const finddb_conv &shape, const ExecutionSettings &given) {
        auto problem = make(finddb_problem_destroy, finddb_problem_conv, &shape);
        auto settings = make(finddb_settings_destroy, finddb_settings_create);
        finddb_request request{};
        request.struct_size = sizeof request;
        request.settings = settings.get();

        // The framework allocates the limit if it has set one, and else the most that can be used.
        uint64_t most = 0;
        must(finddb_default_workspace(db, problem.get(), &request, &most));
        must(finddb_settings_set_default_workspace(settings.get(), most));
        if (given.workspaceLimit)
            must(finddb_settings_set_workspace_limit(settings.get(), *given.workspaceLimit));
        must(finddb_settings_selected_workspace(settings.get(), &workspaceSize_));

        must(finddb_settings_set_benchmarking(settings.get(), given.benchmarking));
        answer_ = make(finddb_answer_destroy, finddb_find, db, problem.get(), &request);
        plan_ = make(finddb_plan_destroy, finddb_plan_create, db, problem.get(), answer_.get());
    }

    size_t workspaceSize() const { return workspaceSize_; }
    const finddb_answer *answer() const { return answer_.get(); }

    void execute(finddb_buffer x, finddb_buffer w, finddb_buffer y, finddb_buffer workspace,
                 void *stream) const {
        const finddb_buffer buffers[] = {x, w, y};
        must(finddb_plan_run(plan_.get(), buffers, 3, workspace, stream));
    }

private:
    uint64_t workspaceSize_ = 0;
    Owned<finddb_answer> answer_{nullptr, finddb_answer_destroy};
    Owned<finddb_plan> plan_{nullptr, finddb_plan_destroy};
};

template <typename T>
finddb_buffer lend(std::vector<T> &values) {
    return {values.data(), values.size() * sizeof(T)};
}

void runLayer(const finddb_db *db, const char *title, const ExecutionSettings &settings) {
    finddb_conv shape{};
    shape.struct_size = sizeof shape;
    shape.spatial_dims = 2;
    std::copy_n(std::begin({1u, 8u, 18u, 18u}), 4, shape.x);
    std::copy_n(std::begin({16u, 8u, 3u, 3u}), 4, shape.w);
    const Convolution layer(db, shape, settings);

    std::vector<float> x(8 * 18 * 18, 1.0f), w(16 * 8 * 3 * 3, 0.5f), y(16 * 16 * 16);
    std::vector<std::byte> workspace(layer.workspaceSize());
    layer.execute(lend(x), lend(w), lend(y), lend(workspace), nullptr);
    if (!std::all_of(y.begin(), y.end(), [](float value) { return value == 36.0f; }))
        throw std::runtime_error("the output is wrong");

    std::cout << title << ": " << finddb_answer_solver(layer.answer()) << ", "
              << finddb_answer_workspace(layer.answer()) << " of " << workspace.size()
              << " bytes, " << finddb_answer_measured(layer.answer()) << " measured\n";
}

int main() try {
    auto builder = make(finddb_builder_destroy, finddb_builder_create);
    must(finddb_builder_set(builder.get(), "device", "cpu"));
    must(finddb_builder_set(builder.get(), "evals", "12"));
    auto db = make(finddb_close, finddb_open, builder.get());

    runLayer(db.get(), "plain", {});
    runLayer(db.get(), "benchmarking", {true, std::nullopt});
    runLayer(db.get(), "no workspace", {false, 0});
} catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return 1;
}
