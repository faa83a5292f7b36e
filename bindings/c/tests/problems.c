// Makes every kind of problem, and reads each back.
#include "expect.h"

#define CONV(...) (&(finddb_conv){.struct_size = sizeof(finddb_conv), __VA_ARGS__})
#define GEMM(...)                                                                                  \
    (&(finddb_gemm){.struct_size = sizeof(finddb_gemm), .m = 8, .n = 4, .k = 64, __VA_ARGS__})

static finddb_problem *problem;

static finddb_problem **fresh(void) {
    finddb_problem_destroy(problem);
    problem = NULL;
    return &problem;
}

// What a getter gives must make the same problem again.
static void expect_round_trip(const finddb_problem *original) {
    finddb_problem *again;
    if (finddb_problem_gemm_count(original)) {
        finddb_gemm *gemm = GEMM();
        OK(finddb_problem_get_gemm(original, 0, gemm));
        OK(finddb_problem_gemm(gemm, &again));
    } else {
        finddb_conv *conv = CONV();
        OK(finddb_problem_get_conv(original, conv));
        OK(finddb_problem_conv(conv, &again));
    }
    SAME(finddb_problem_key(again), finddb_problem_key(original));
    finddb_problem_destroy(again);
}

static void expect_key(const char *key) {
    SAME(finddb_problem_key(problem), key);
    expect_round_trip(problem);
}

static void convolutions(void) {
    finddb_conv *conv = CONV();
    OK(finddb_problem_parse("64-56-56-3x3-32-56-56-8-1x1-1x1-1x1-0-NHWC-NCHW-NHWC-FP16-W_g2",
                            fresh()));
    OK(finddb_problem_get_conv(problem, conv));
    EXPECT(!memcmp(conv->x, (uint32_t[]){8, 32, 56, 56, 0}, sizeof conv->x));
    EXPECT(!memcmp(conv->w, (uint32_t[]){64, 16, 3, 3, 0}, sizeof conv->w));
    EXPECT(conv->y[1] == 64 && conv->groups == 2 && conv->direction == FINDDB_BACKWARD_WEIGHTS);
    EXPECT(conv->layouts[0] == FINDDB_NHWC && conv->layouts[1] == FINDDB_NCHW);
    EXPECT(conv->data_type == FINDDB_FP16 && !conv->channels_last &&
           finddb_problem_is_plain(problem));
    SAME(finddb_problem_primitive(problem), "conv");
    expect_round_trip(problem);

    // PyTorch's conv_transpose2d gives (8 - 1) * 2 - 2 + 3 + 1 = 16 rows.
    OK(finddb_problem_conv(
        CONV(.spatial_dims = 2, .x = {1, 4, 8, 8}, .w = {4, 6, 3, 3}, .pads = {1, 1},
             .strides = {2, 2}, .transposed = 1, .output_pads = {1, 1}, .y = {1, 6, 16, 16},
             .layouts = {FINDDB_NHWC}),
        fresh()));
    expect_key("4-8-8-3x3-6-16-16-1-1x1-2x2-1x1-0-NHWC-NCHW-NCHW-FP32-B");

    // An output pad that reaches the stride, or a key, can give y a size that x does not imply.
    OK(finddb_problem_conv(CONV(.spatial_dims = 2, .x = {1, 4, 8, 8}, .w = {4, 4, 3, 3},
                                .dilations = {2, 2}, .transposed = 1, .output_pads = {1}),
                           fresh()));
    expect_key("4-8-8-3x3-4-13-12-1-0x0-1x1-2x2-0-NCHW-FP32-B");
    expect_round_trip(problem);
    finddb_problem *odd;
    OK(finddb_problem_parse("4-8-8-3x3-4-7-2-1-0x0-1x1-1x1-0-NCHW-FP32-F", &odd));
    OK(finddb_problem_copy(odd, fresh()));
    finddb_problem_destroy(odd);
    expect_round_trip(problem);

#define SMALL .spatial_dims = 3, .x = {1, 4, 2, 3, 5}, .w = {8, 4, 1, 1, 1}
    OK(finddb_problem_conv(
        CONV(SMALL, .mixed_types = 1, .data_types = {FINDDB_INT8, FINDDB_INT8, FINDDB_INT32}),
        fresh()));
    expect_key("4-2-3-5-1x1x1-8-2-3-5-1-0x0x0-1x1x1-1x1x1-0-NCDHW-INT8INT8INT32-F");
    EXPECT(!finddb_problem_is_plain(problem));
    INVALID(finddb_problem_conv(CONV(SMALL, .y = {1, 8, 2, 3, 4}), fresh()),
            "imply [1, 8, 2, 3, 5]");
    INVALID(finddb_problem_conv(CONV(SMALL, .output_pads = {1}), fresh()), "transposed");
    INVALID(finddb_problem_conv(CONV(SMALL, .data_types = {1}), fresh()), "mixed_types");
    INVALID(finddb_problem_conv(CONV(SMALL, .data_type = FINDDB_FP4), fresh()), "FP4");
    INVALID(finddb_problem_conv(CONV(SMALL, .layouts = {9}), fresh()), "layout 9");
    OK(finddb_problem_parse("4-8-8-1x1-4-8-8-1-0x0-1x1-1x1-0-NCHW-FP16-F_ciFP8", fresh()));
    INVALID(finddb_problem_get_conv(problem, conv), "casts");
    INVALID(finddb_problem_get_gemm(problem, 0, GEMM()), "no GEMM 0");
}

static void gemms(void) {
    INVALID(finddb_problem_gemm(GEMM(), fresh()), "alpha is 0");
    OK(finddb_problem_gemm(GEMM(.allow_zero_alpha = 1, .beta = 1), fresh()));
    expect_key("gemm-NN-8x4x64-FP32_alpha0_beta1");
    EXPECT(finddb_problem_is_plain(problem));

    OK(finddb_problem_gemm(
        GEMM(.alpha = 3, .beta = 1, .mixed_types = 1,
             .data_types = {FINDDB_FP8, FINDDB_BF8, FINDDB_FP16}, .d = {1, FINDDB_FP8, 16},
             .bias = {1, FINDDB_FP32}, .amax = {1, FINDDB_FP32},
             .activation = FINDDB_ACTIVATION_GELU, .scale_a = FINDDB_SCALE_VECTOR, .scale_d = 1,
             .suffixes = "_swizzleb"),
        fresh()));
    expect_key(
        "gemm-NN-8x4x64-FP8_d_typebBF8_typecFP16_typedFP8_ldd16_alphaX_beta1_biasFP32_gelu_"
        "scaleavector_scaled_swizzleb_amaxFP32");
    struct {
        finddb_gemm known;
        uint64_t later;
    } read = {{.struct_size = sizeof read}, 1};
    OK(finddb_problem_get_gemm(problem, 0, &read.known));
    EXPECT(read.known.alpha == 3 && read.known.leading[1] == 64 && read.known.d.leading == 16);
    EXPECT(read.later == 0 && read.known.struct_size == sizeof read &&
           !finddb_problem_is_plain(problem));
    SAME(read.known.suffixes, "_swizzleb");
    INVALID(finddb_problem_get_gemm(problem, 0, &(finddb_gemm){0}), "struct_size");
    INVALID(finddb_problem_get_conv(problem, CONV()), "not a convolution");
    INVALID(finddb_problem_gemm(GEMM(.alpha = 1, .bias = {0, FINDDB_FP16}), fresh()), "is_used");
    INVALID(finddb_problem_gemm(GEMM(.alpha = 1, .suffixes = "_fast"), fresh()), "`_fast`");

    const char *keys[] = {
        "gemm-TN-8x4x64-FP4_batch3_typecBF16_stridea0_nbiasFP16_stridebias4_mxa32E8_mxb32E8",
        "gemm-NT-8x4x64-FP16_batch2_e_gate_stridee0_biasFP32_ofinput_relu_gradient_accFP16",
        "gemm-NN-8x4x64-CFP32_batch2_conja_stepb2_scalealphaN_pointers_streamkauto",
    };
    for (int at = 0; at < 3; at++) {
        OK(finddb_problem_parse(keys[at], fresh()));
        expect_key(keys[at]);
    }

    const finddb_gemm *members[] = {GEMM(.alpha = 1), GEMM(.alpha = 1, .transpose_b = 1)};
    OK(finddb_problem_grouped_gemm(members, 2, fresh()));
    SAME(finddb_problem_key(problem), "gemm-grouped+NN-8x4x64-FP32+NT-8x4x64-FP32");
    OK(finddb_problem_get_gemm(problem, 1, &read.known));
    EXPECT(finddb_problem_gemm_count(problem) == 2 && read.known.transpose_b &&
           !read.known.suffixes);
    EXPECT(!finddb_problem_is_plain(problem));
    members[1] = NULL;
    INVALID(finddb_problem_grouped_gemm(members, 2, fresh()), "`members` is null");
}

static void fields(void) {
    const char *word;
    OK(finddb_problem_parse("blur:type=unsigned%20int,width=1920", fresh()));
    OK(finddb_problem_word(problem, "type", &word));
    SAME(word, "unsigned int");
    SAME(finddb_problem_primitive(problem), "blur");
    INVALID(finddb_problem_word(problem, "height", &word), "`height`");
}

static void lists(void) {
    finddb_factory *factory;
    finddb_problems *list;
    OK(finddb_factory_create("problem-size=256,128,1,64\r\ntype=Half\r\nmax-workspace-size=4096",
                             &factory));
    OK(finddb_factory_set(factory, "activation-enum-args", "None"));
    OK(finddb_factory_set(factory, "activation-enum-args", "Relu"));
    INVALID(finddb_factory_set(factory, "use-bias", "9"), "use-bias");
    OK(finddb_factory_problems(factory, &list));
    EXPECT(finddb_problems_count(list) == 2 && !finddb_problems_at(list, 2));
    EXPECT(finddb_factory_workspace(factory) == 4096);
    SAME(finddb_problem_key(finddb_problems_at(list, 1)),
         "gemm-NN-256x128x64-FP16_d_alphaX_betaX_relu_accFP16");
    expect_round_trip(finddb_problems_at(list, 1));
    finddb_problems_destroy(list);
    finddb_factory_destroy(factory);

    OK(finddb_problems_read("MIOpenDriver conv -n 2 -c 8 -k 8 -m trans", &list));
    EXPECT(finddb_problems_count(list) == 3);
    for (size_t at = 0; at < 3; at++) expect_round_trip(finddb_problems_at(list, at));
    finddb_problems_destroy(list);
    INVALID(finddb_problems_read("absent.txt", &list), "absent.txt");
}

int main(void) {
    convolutions();
    gemms();
    fields();
    lists();
    fresh();
}
