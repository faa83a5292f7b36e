// Takes the plug-in through two releases: it tunes, ships a pack, meets new shapes at a customer,
// upgrades its kernel, and releases again only once the pack covers every shape.
// Usage: gemm_plugin FINDDB_EXECUTABLE EMPTY_FOLDER [SIZE, a multiple of 16]
#include <algorithm>
#include <iostream>

#include "framework.hpp"
#include "plugin.hpp"

using Problems = std::vector<finddb::Problem>;

static std::string worker, folder;

static void require(bool holds, const std::string &claim) {
    if (!holds) throw std::runtime_error("expected that " + claim);
}

static void report(const char *stage, const finddb::Problem &problem,
                   const finddb::Answer &answer) {
    std::cout << stage << ": " << problem.key() << " with " << answer.config().text() << " ("
              << answer.source() << ", " << answer.measured() << " measured)\n";
}

// Searches the problems in the developer's store, and writes what that store holds as a pack.
static void tune_and_pack(const Kernel &kernel, const Problems &problems, const std::string &pack) {
    finddb::Builder builder = builder_for(kernel, worker);
    const finddb::Db db(builder.set("store", folder + "/developer.db"));
    for (const auto &problem : problems) {
        const finddb::Answer answer = db.search(problem);
        report("tuned", problem, answer);
        require(answer.checked(), "the winner was checked");
    }
    db.flush();
    auto options = finddb::zeroed<finddb_pack_options>();
    options.no_losers = true;
    const finddb::Record packed = finddb::Store(builder).pack(pack, &options);
    std::cout << "packed: " << packed.number("problems") << " problems\n";
}

// Returns the options of a new installation, which has the pack and no results of its own.
static finddb::Builder installed(const Kernel &kernel, const std::string &pack) {
    finddb::Builder builder = builder_for(kernel, worker);
    builder.set("in_memory", "1").set("system_store", pack);
    return builder;
}

// The release gate. It returns the problems for which this kernel has no tuned answer in the pack.
static Problems gaps(const Kernel &kernel, const std::string &pack, const Problems &promised) {
    auto options = finddb::zeroed<finddb_coverage_options>();
    options.tuned = true;
    Problems missing;
    for (const auto &it : finddb::Store(installed(kernel, pack)).coverage(promised, &options))
        if (!it.number("covered")) missing.push_back(finddb::Problem::parse(it.text("problem")));
    std::cout << "gate: " << kernel.version << " has " << missing.size() << " gaps\n";
    return missing;
}

// Runs one layer as a customer would, and checks its output.
static finddb::Answer serve(const finddb::Db &db, const finddb::Problem &problem,
                            finddb_find_mode mode) {
    Framework framework;
    const Layer layer(db, problem, finddb::Settings().find_mode(mode));
    const finddb_gemm gemm = problem.gemm();
    const finddb_buffer a = framework.upload(std::vector(size_t{gemm.m} * gemm.k, 2.0f));
    const finddb_buffer b = framework.upload(std::vector(size_t{gemm.k} * gemm.n, 3.0f));
    const finddb_buffer c = framework.upload(std::vector(size_t{gemm.m} * gemm.n, 0.0f));
    layer.execute(a, b, c, framework.stream());
    const std::vector<float> product = framework.download(c);
    const auto is_right = [&](float value) { return value == 6.0f * gemm.k; };
    require(std::all_of(product.begin(), product.end(), is_right), "the product is right");
    report("served", problem, layer.answer());
    return layer.answer();
}

int main(int argc, char **argv) try {
    require(argc == 3 || argc == 4, "the arguments are FINDDB_EXECUTABLE EMPTY_FOLDER [SIZE]");
    worker = argv[1];
    folder = argv[2];
    const auto size = static_cast<uint32_t>(argc == 4 ? std::stoul(argv[3]) : 1024);
    finddb_on_warning([](void *, const char *message) { std::cerr << message << '\n'; }, nullptr);
    const std::string first_pack = folder + "/pack-1.0.db", second_pack = folder + "/pack-2.0.db";
    Problems promised = {finddb::gemm(size, size, size), finddb::gemm(2 * size, size, size)};

    tune_and_pack(first_kernel, promised, first_pack);
    require(gaps(first_kernel, first_pack, promised).empty(), "the first release is covered");

    // A customer gets shipped answers at once. For a new shape, Fast mode predicts a config that is
    // valid, and the default mode times the default config and a neighbour's winner.
    const finddb::Db customer(installed(first_kernel, first_pack));
    const finddb::Problem odd = finddb::gemm(size + 8, size, size);
    const finddb::Problem wide = finddb::gemm(size, 2 * size, size);
    require(serve(customer, promised[0], FINDDB_MODE_FAST).source() == "system",
            "the pack answers");
    require(serve(customer, odd, FINDDB_MODE_FAST).config().integer("TILE") <= 8, "TILE divides m");
    require(serve(customer, wide, FINDDB_MODE_DYNAMIC_HYBRID).checked(), "a new shape is checked");

    // The next release promises the odd shape too. Times of the old kernel do not answer for the
    // new one, so the gate holds the release back until every shape has been tuned again.
    promised.push_back(odd);
    const Problems missing = gaps(second_kernel, first_pack, promised);
    require(missing.size() == promised.size(), "the old pack does not cover the new kernel");
    tune_and_pack(second_kernel, missing, second_pack);
    require(gaps(second_kernel, second_pack, promised).empty(), "the second release is covered");

    const finddb::Db upgraded(installed(second_kernel, second_pack).set("strict", "1"));
    require(serve(upgraded, odd, FINDDB_MODE_FAST).source() == "system", "the new pack answers");
    std::cout << "released: " << second_kernel.version << '\n';
} catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return 1;
}
