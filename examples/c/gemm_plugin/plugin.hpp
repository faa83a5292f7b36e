// The plug-in: a GEMM solver made of its own kernel, and the two calls that a framework makes.
#pragma once
#include <finddb.hpp>

#include "kernels.hpp"

inline finddb::Solver solver_of(const Kernel &kernel) {
    using finddb::Argument, finddb::Config, finddb::Problem;
    finddb::Solver solver;
    solver.name = "tiled_sgemm";
    solver.version = kernel.version;
    solver.source = kernel.source;
    solver.space.emplace().integers("TILE", {4, 8, 16});
    // The key of a packed fp32 product names no transposes, strides, scalars or epilogue.
    solver.applies = [](const Problem &problem) {
        if (problem.gemm_count() != 1) return false;
        const finddb_gemm gemm = problem.gemm();
        return problem.key() == Problem(finddb::gemm(gemm.m, gemm.n, gemm.k)).key();
    };
    solver.valid = [](const Problem &problem, const Config &config) {
        const finddb_gemm gemm = problem.gemm();
        const int64_t tile = config.integer("TILE");
        return gemm.m % tile == 0 && gemm.n % tile == 0 && gemm.k % tile == 0;
    };
    solver.default_config = [](const Problem &problem) {
        return problem.gemm().m < 64 ? "TILE=4" : "TILE=8";
    };
    solver.launches = [](const Problem &problem, const Config &config) {
        const finddb_gemm gemm = problem.gemm();
        const auto tile = static_cast<uint32_t>(config.integer("TILE"));
        finddb::Launch launch{"sgemm", {gemm.m / tile, gemm.n / tile}, {tile, tile}};
        launch.arguments = {Argument::buffer(0), Argument::buffer(1), Argument::buffer(2),
                            Argument::value(gemm.m), Argument::value(gemm.k)};
        return std::vector{launch};
    };
    return solver;
}

// Returns the options of a handle or a store that knows one release of the kernel. Candidates are
// compiled and tried in processes of `worker`, so a faulty one cannot harm the framework.
inline finddb::Builder builder_for(const Kernel &kernel, const std::string &worker) {
    finddb::Builder builder;
    builder.solvers(finddb::Solvers().add(solver_of(kernel)));
    builder.set("device", "gpu").set("worker", worker);
    return builder;
}

// One GEMM of the framework's graph. It is prepared once, and executed often.
class Layer {
public:
    Layer(const finddb::Db &db, const finddb::Problem &problem, const finddb::Settings &settings)
        : answer_(db.find(problem, settings)), plan_(db.plan(problem, answer_)) {}

    const finddb::Answer &answer() const { return answer_; }

    void execute(finddb_buffer a, finddb_buffer b, finddb_buffer c, void *stream) const {
        plan_.run({a, b, c}, {}, stream);
    }

private:
    finddb::Answer answer_;
    finddb::Plan plan_;
};
