// Tests what the C++ wrapper adds: ownership, and exceptions in both directions.
#include <finddb.hpp>

#include "expect.h"

using finddb::Config, finddb::Problem;

template <typename Exception, typename Body>
Exception thrown_by(Body body) {
    try {
        body();
    } catch (const Exception &exception) {
        return exception;
    }
    EXPECT(!"an exception");
    abort();
}

static int64_t unlucky = 13;

static finddb::Builder builder_with(std::shared_ptr<int> captured, const char *version) {
    finddb::Solver solver;
    solver.name = "sized";
    solver.version = version;
    solver.space.emplace().integers("SIZE", {4, 2, 1}).words("ORDER", {"rows"}).where("SIZE > 0");
    solver.valid = [](const Problem &problem, const Config &) {
        if (problem.integer("n") == unlucky) throw std::out_of_range("unlucky");
        return true;
    };
    solver.check = [](const Problem &problem, const Config &config) {
        if (problem.integer("n") == 14) throw std::domain_error("broken");
        if (config.integer("SIZE") == 1) throw finddb::Failure(FINDDB_FAILED_WRONG, "too small");
    };
    solver.time = [captured](const Problem &, const Config &it) { return it.integer("SIZE"); };
    finddb::Solver other;
    other.name = "other";
    other.space = finddb::Space::opaque({"7,8"});
    other.time = [](const Problem &, const Config &) { return 9; };
    finddb::Builder builder;
    builder.solvers(finddb::Solvers().add(std::move(solver)).add(std::move(other)));
    return builder;
}

static void copies_outlast_their_callback() {
    std::vector<Problem> problems;
    std::vector<Config> configs;
    Problem assigned = Problem::parse("sum:n=1");
    finddb::Solver solver;
    solver.name = "keeper";
    solver.space.emplace().integers("SIZE", {4});
    solver.time = [&](const Problem &problem, Config config) {
        problems.push_back(assigned = problem);
        configs.push_back(std::move(config));
        return 1;
    };
    finddb::Db(finddb::Builder().solvers(finddb::Solvers().add(std::move(solver))))
        .find(Problem::parse("keep:n=2"));
    EXPECT(assigned.key() == "keep:n=2" && problems.at(0).integer("n") == 2);
    EXPECT(configs.at(0).text() == "SIZE=4");
}

int main() {
    copies_outlast_their_callback();
    auto captured = std::make_shared<int>();
    const Problem problem = Problem::of("sum", {{"n", 1}});
    {
        // The handle keeps the callbacks alive, and a config keeps its answer alive.
        const finddb::Db db(builder_with(captured, "1"));
        EXPECT(captured.use_count() == 2);
        const Config config = db.search(problem).config();
        EXPECT(config.text() == "SIZE=2,ORDER=rows" && config.word("ORDER") == "rows");
        const std::vector<finddb::Answer> ranked = db.find(problem).ranked();
        EXPECT(ranked.size() == 2 && ranked[1].config().text() == "7,8" &&
               ranked[1].time_ms() == 9);
        EXPECT(db.effective_settings(finddb::Settings().benchmarking(true)).policy().is_search);

        thrown_by<std::out_of_range>([&] { db.find(Problem::parse("sum:n=13")); });
        thrown_by<std::domain_error>([&] { db.find(Problem::parse("sum:n=14")); });
        const auto error = thrown_by<finddb::Error>([] { Problem(finddb::gemm(0, 1, 1)); });
        EXPECT(error.status == FINDDB_ERROR_INVALID && strstr(error.what(), "m is zero"));
    }
    EXPECT(captured.use_count() == 1);

    const finddb::Store same(builder_with(captured, "1")), upgraded(builder_with(captured, "2"));
    // `stale` asks the solvers about every stored problem, so a callback can throw from it too.
    thrown_by<std::out_of_range>([&] { same.stale(); });
    unlucky = 0;
    EXPECT(same.coverage({problem}).at(0).number("covered") && same.stale().empty());
    EXPECT(!upgraded.coverage({problem}).at(0).number("covered"));
    EXPECT(upgraded.stale().at(0).text("problem") == "sum:n=1");

    const Problem made = finddb::Factory().set("problem-size", "8,4,2").problems().at(0);
    EXPECT(made.gemm().m == 8 && Problem::grouped({made.gemm(), made.gemm()}).gemm_count() == 2);
}
