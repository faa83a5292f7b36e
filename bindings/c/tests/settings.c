// Sets find modes, enforce actions and kernel options, and asks what they amount to.
#include "expect.h"

static finddb_policy policy_of(const finddb_settings *settings, const char *primitive) {
    finddb_policy policy = {.struct_size = sizeof policy};
    OK(finddb_settings_get_policy(settings, primitive, &policy));
    return policy;
}

static void modes_and_actions(void) {
    finddb_settings *settings;
    OK(finddb_settings_create(&settings));
    finddb_policy it = policy_of(settings, NULL);
    EXPECT(it.find_mode == FINDDB_MODE_DYNAMIC_HYBRID && it.enforce == FINDDB_ENFORCE_NONE);
    EXPECT(it.is_hybrid && it.is_dynamic_hybrid && !it.is_trust_verify && !it.has_workspace_limit);

    OK(finddb_settings_set_find_mode(settings, NULL, FINDDB_MODE_TRUST_VERIFY_FULL));
    OK(finddb_settings_set_find_mode(settings, "gemm", FINDDB_MODE_FAST));
    EXPECT(policy_of(settings, "gemm").is_fast && policy_of(settings, "conv").is_trust_verify);
    OK(finddb_settings_set_enforce(settings, FINDDB_ENFORCE_SEARCH_DB_UPDATE));
    it = policy_of(settings, "gemm");
    EXPECT(it.find_mode == FINDDB_MODE_NORMAL && !it.is_fast && it.is_something_enforced);
    EXPECT(it.is_search && it.is_db_update && !it.is_db_clean);
    OK(finddb_settings_set(settings, "enforcement", "0"));
    EXPECT(policy_of(settings, "gemm").is_fast && !policy_of(settings, "gemm").is_search);
    INVALID(finddb_settings_set_find_mode(settings, NULL, 0), "unknown find mode");
    INVALID(finddb_settings_set_enforce(settings, 6), "unknown enforce action");

    OK(finddb_settings_set(settings, "enforcement", "1"));
    for (uint32_t action = FINDDB_ENFORCE_DB_CLEAN; action; action--) {
        OK(finddb_settings_set(settings, "find_enforce", finddb_enforce_name(action)));
        EXPECT(policy_of(settings, NULL).enforce == action);
    }
    for (uint32_t mode = FINDDB_MODE_TRUST_VERIFY_FULL; mode; mode--) {
        OK(finddb_settings_set(settings, "find_mode", finddb_find_mode_name(mode)));
        EXPECT(policy_of(settings, NULL).find_mode == (mode == 4 ? FINDDB_MODE_NORMAL : mode));
    }
    SAME(finddb_find_mode_name(8), "");
    finddb_settings_destroy(settings);
}

static void the_settings_in_force_include_the_variables(void) {
    finddb_db *db;
    finddb_settings *own, *all;
    setenv("FINDDB_BENCHMARKING", "1", 1);
    setenv("FINDDB_FIND_ONLY_SOLVER", "first;second", 1);
    OK(finddb_open(NULL, &db));
    OK(finddb_settings_create(&own));
    OK(finddb_settings_set_workspace_limit(own, 0));
    OK(finddb_effective_settings(db, own, &all));
    finddb_policy it = policy_of(all, "conv");
    EXPECT(it.is_benchmarking && it.enforce == FINDDB_ENFORCE_SEARCH);
    EXPECT(it.has_workspace_limit && it.workspace_limit == 0 && !it.has_default_workspace);
    SAME(finddb_settings_only_solver(all, 1), "second");
    EXPECT(!finddb_settings_only_solver(all, 2) && !finddb_settings_only_solver(own, 0));
    finddb_settings_destroy(all);
    finddb_settings_destroy(own);
    finddb_close(db);
}

static void kernel_options(void) {
    finddb_kernel_options *options;
    const char *value;
    OK(finddb_kernel_options_create("maxVGPRs=128", &options));
    OK(finddb_kernel_options_set(options, "noRegisterLimits", "true"));
    INVALID(finddb_kernel_options_set(options, "loadGlobalWidth", "3"), "loadGlobalWidth");
    OK(finddb_kernel_options_get(options, "max_vgprs", &value));
    SAME(value, "1280");
    INVALID(finddb_kernel_options_get(options, "speed", &value), "`speed`");
    EXPECT(strstr(finddb_kernel_options_text(options), "Kernel Options:\n  logLevel:"));
    finddb_kernel_options_destroy(options);
}

int main(void) {
    modes_and_actions();
    the_settings_in_force_include_the_variables();
    kernel_options();
}
