/* The arithmetic of masked sums, without the masks: seeded rounds, and what must hold in each. */
#include <math.h>

#include "core/model/cast.h"
#include "core/model/walk.h"
#include "pipelines/rounds/masks/mean.h"
#include "pipelines/rounds/masks/words.h"
#include "tests/unit/support.h"

/* A federation over one tensor. Its base never moves, so the mean shows each round's update. */
typedef struct {
    unsigned sites, threads;
    double bits, weight, first_weight; /* The first site may outweigh the others. */
    uint64_t rows, columns;
    fx_dtype dtype;
    fx_role role;
    float start;

    size_t count;
    void *base_values;
    fx_model *base;
    float *residuals, *trained, *mean;
    fx_buf stored;
    fx_map map;
    int64_t *sums;                /* Never reduced. Those of a run begin at twice its offset. */
    float *kept;                  /* Where the next chunk of a residual goes. */
    size_t unkept;                /* And how much of it is to come. */
    double *wanted, *owed, *sent; /* Over all rounds and sites, times the weights. */
} federation;

static fx_model *matrix_over(const federation *f, const void *values, fx_dtype dtype)
{
    fx_model *model;
    fx_tensor tensor = {
        .name = "t", .dtype = dtype, .rank = 2, .shape = (uint64_t[]){f->rows, f->columns}};
    assert_ok(fx_model_new(&model, "memory", &test_error));
    assert_ok(fx_model_add(model, &tensor, &test_error));
    assert_ok(fx_model_index_names(model, &test_error));
    model->tensors[0].role = f->role;
    model->input = fx_input_over((fx_span){values, f->count * fx_dtype_size(dtype)});
    return model;
}

static void *zeros(size_t size)
{
    return memset(allocate(size), 0, size);
}

static federation begin(federation f)
{
    f.count = f.rows * f.columns;
    f.dtype = f.dtype ? f.dtype : FX_F32;
    f.weight = f.weight > 0 ? f.weight : 1;
    f.first_weight = f.first_weight > 0 ? f.first_weight : f.weight;
    f.residuals = zeros((f.sites + 2) * f.count * sizeof(float));
    f.trained = f.residuals + f.sites * f.count;
    f.mean = f.trained + f.count;
    f.wanted = zeros(3 * f.count * sizeof(double));
    f.owed = f.wanted + f.count;
    f.sent = f.owed + f.count;
    for (size_t i = 0; i < f.count; i++)
        f.trained[i] = f.start;
    f.base_values = allocate(f.count * fx_dtype_size(f.dtype));
    fx_cast(f.base_values, f.dtype, f.trained, FX_F32, f.count);
    f.base = matrix_over(&f, f.base_values, f.dtype);
    return f;
}

static void end(federation *f)
{
    fx_map_release(&f->map);
    fx_model_free(f->base);
    fx_buf_release(&f->stored);
    free(f->base_values), free(f->residuals), free(f->wanted), free(f->sums);
}

static fx_status add_run(void *user, size_t run, uint64_t *words, uint8_t *bytes,
                         fx_scratch *scratch, fx_error *err)
{
    (void)scratch, (void)err;
    const federation *f = user;
    const fx_word_run *r = &f->map.runs[run];
    uint64_t *sums = (uint64_t *)f->sums + 2 * r->offset;
    memset(bytes, 0, fx_word_run_size(r));
    for (size_t i = 0; i < r->count; i++)
        sums[i] += words[i];
    return FX_OK;
}

static fx_status ignore_bytes(void *user, fx_span bytes, fx_error *err)
{
    (void)user, (void)bytes, (void)err;
    return FX_OK;
}

static fx_status keep_owed(void *user, const float *owed, fx_error *err)
{
    (void)err;
    federation *f = user;
    size_t count = FX_MIN(f->unkept, FX_CHUNK_VALUES);
    memcpy(f->kept, owed, count * sizeof *owed);
    f->kept += count;
    f->unkept -= count;
    return FX_OK;
}

static fx_status read_run(void *user, size_t run, uint64_t *words, fx_scratch *scratch,
                          fx_error *err)
{
    (void)scratch, (void)err;
    const federation *f = user;
    const fx_word_run *r = &f->map.runs[run];
    memcpy(words, f->sums + 2 * r->offset, r->count * sizeof *words);
    return FX_OK;
}

static fx_status keep_mean(void *user, const fx_chunk *chunk, fx_error *err)
{
    (void)err;
    const federation *f = user;
    memcpy(f->mean + chunk->index * FX_CHUNK_VALUES, chunk->values.data, chunk->values.size);
    return FX_OK;
}

static void open_round(federation *f)
{
    fx_map_release(&f->map);
    assert_ok(fx_map_init(&f->map, f->base, f->stored.size ? fx_buf_text(&f->stored) : NULL,
                          &(fx_map_terms){.sites = f->sites, .bits = f->bits}, &test_error));
    free(f->sums);
    f->sums = zeros(2 * f->map.size * sizeof *f->sums);
}

static fx_status upload(federation *f, unsigned site)
{
    f->kept = f->residuals + site * f->count;
    f->unkept = f->count;
    fx_model *model = matrix_over(f, f->trained, FX_F32);
    fx_model *residual = matrix_over(f, f->kept, FX_F32);
    fx_words_request request = {
        &f->map, model,        residual,  site ? f->weight : f->first_weight,
        add_run, ignore_bytes, keep_owed, f};
    fx_status st = fx_words_make(&request, &(fx_context){.threads = f->threads}, &test_error);
    fx_model_free(model), fx_model_free(residual);
    for (size_t i = 0; i < f->count; i++)
        f->wanted[i] += request.weight * (f->trained[i] - f->start);
    return st;
}

static fx_status close_round(federation *f)
{
    fx_context ctx = {.threads = f->threads};
    fx_masked_mean mean = {0};
    fx_status st = fx_masked_mean_init(&mean, &f->map, (fx_summed_words){read_run, f},
                                       f->map.digest, &ctx, &test_error);
    if (st == FX_OK) {
        assert_true(fabs(mean.weight / (f->first_weight + (f->sites - 1) * f->weight) - 1) < 1e-6);
        assert_ok(
            fx_walk(mean.model, &(fx_visitor){.finish = keep_mean, .user = f}, &ctx, &test_error));
        for (size_t i = 0; i < f->count; i++)
            f->sent[i] += mean.weight * (f->mean[i] - f->start);
        f->stored.size = 0;
        fx_buf_puts(&f->stored, fx_buf_text(&mean.next_map));
    }
    fx_masked_mean_release(&mean);
    return st;
}

static double length(const double *a, const double *minus, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += pow(a[i] - (minus ? minus[i] : 0), 2);
    return sqrt(sum);
}

/* Each update is a pattern that the sites share, and noise of each site's own. */
static void play(federation *f, double scale, uint64_t *seed)
{
    open_round(f);
    for (unsigned site = 0; site < f->sites; site++) {
        for (size_t i = 0; i < f->count; i++) {
            double shared = (double)(i / f->columns % 5) * ((double)(i % f->columns % 7) - 3) / 4;
            double noise = (double)(next_random(seed) >> 11) * 0x1p-53 - 0.5;
            f->trained[i] = f->start + (float)(scale * (shared + noise));
        }
        assert_ok(upload(f, site));
    }
    for (const fx_word_run *r = f->map.runs; r < f->map.runs + f->map.run_count; r++)
        for (size_t i = 0; r->width < 64 && i < r->count; i++)
            require(llabs(f->sums[2 * r->offset + i]) < 1LL << (r->width - 1));
    assert_ok(close_round(f));
}

/* Returns the share of all updates that is still owed. */
static double check_books(federation *f)
{
    for (size_t i = 0; i < f->count; i++) {
        f->owed[i] = f->sent[i];
        for (unsigned site = 0; site < f->sites; site++)
            f->owed[i] += f->residuals[site * f->count + i];
    }
    double whole = length(f->wanted, NULL, f->count);
    assert_true(length(f->owed, f->wanted, f->count) <= 1e-5 * whole);
    return length(f->sent, f->wanted, f->count) / whole;
}

static void no_sum_wraps_and_nothing_is_lost(void **state)
{
    (void)state;
    static const uint64_t shapes[][2] = {{16, 1}, {3, 700}, {90, 31}, {9, 400}, {1, 5000}};
    static const unsigned sites[] = {3, 4, 5, 17, 50};
    static const double bits[] = {0.5, 1, 2, 4.5, 8, 16};
    for (uint64_t trial = 0; trial < 30; trial++) {
        uint64_t seed = trial + 1;
        federation f = begin((federation){.sites = sites[next_random(&seed) % 5],
                                          .bits = bits[trial % 6],
                                          .weight = trial % 4 ? 1 : 1e4,
                                          .first_weight = trial % 4 == 1 ? 1
                                                          : trial % 4    ? 100
                                                                         : 1e6,
                                          .rows = shapes[trial % 5][0],
                                          .columns = shapes[trial % 5][1]});
        for (int round = 0; round < 5; round++) { /* The step is often wrong by far. */
            play(&f, 0.05 * pow(0.01, (double)(next_random(&seed) % 3)), &seed);
            check_books(&f);
        }
        end(&f);
    }
}

static void the_residual_stays_small(void **state)
{
    (void)state;
    static const federation cases[] = {
        {.sites = 4, .bits = 1, .rows = 64, .columns = 200},
        {.sites = 3, .bits = 4.9, .rows = 16, .columns = 900}, /* Nearly the full rank. */
        {.sites = 5, .bits = 2, .rows = 200, .columns = 40, .first_weight = 100},
        {.sites = 50, .bits = 8, .rows = 40, .columns = 60, .first_weight = 100},
    };
    for (size_t i = 0; i < FX_COUNT(cases); i++) {
        federation f = begin(cases[i]);
        uint64_t seed = 1;
        for (int round = 0; round < 30; round++)
            play(&f, 1e-3, &seed);
        double rounds_behind = 30 * check_books(&f);
        /* A heavy site among many has a small share of the range. */
        assert_true(rounds_behind < (f.sites == 50 ? 5 : 1.5));
        end(&f);
    }
}

static void pieces_keep_to_the_bits_on_any_threads(void **state)
{
    (void)state;
    for (unsigned bits = 1; bits <= 8; bits *= 8) {
        federation f[2];
        for (unsigned i = 0; i < 2; i++) {
            f[i] = begin((federation){
                .sites = 3, .bits = bits, .rows = 5300, .columns = 100, .threads = 1 + 2 * i});
            uint64_t seed = 1;
            for (int round = 0; round < 2; round++)
                play(&f[i], 1e-3, &seed);
        }
        assert_true(check_books(&f[0]) < 0.2);
        assert_in_range(f[0].map.size * 8, (size_t)(0.85 * bits * (double)f[0].count),
                        bits * f[0].count);
        assert_memory_equal(f[0].sums, f[1].sums, 2 * f[0].map.size * sizeof *f[0].sums);
        assert_memory_equal(f[0].residuals, f[1].residuals, 5 * f[0].count * sizeof(float));
        assert_string_equal(fx_buf_text(&f[0].stored), fx_buf_text(&f[1].stored));
        end(&f[0]), end(&f[1]);
    }
}

static void a_frozen_tensor_costs_nothing_and_thaws(void **state)
{
    (void)state;
    for (unsigned bits = 1; bits <= 8; bits *= 8) {
        federation f = begin((federation){.sites = 3, .bits = bits, .rows = 64, .columns = 200});
        uint64_t seed = 1;
        play(&f, 0, &seed);
        play(&f, 0, &seed);
        assert_true(f.map.size < 64 && length(f.sent, NULL, f.count) == 0);
        for (int round = 0; round < (bits == 8 ? 2 : 12); round++)
            play(&f, 1e-8, &seed);
        assert_true(check_books(&f) < 0.2);
        end(&f);
    }
}

static void a_variance_does_not_go_negative(void **state)
{
    (void)state;
    federation f = begin((federation){
        .sites = 3, .bits = 1, .rows = 1, .columns = 1, .weight = 0.7, .role = FX_ROLE_STATISTIC});
    uint64_t seed = 1;
    for (int trial = 0; trial < 200; trial++) {
        *(float *)f.base_values = (float)exp(5 * next_gaussian(&seed) - 5);
        open_round(&f);
        for (unsigned site = 0; site < f.sites; site++)
            assert_ok(upload(&f, site));
        assert_ok(close_round(&f));
        assert_true(f.mean[0] >= 0 && f.mean[0] <= 1e-7 + 1e-6 * *(float *)f.base_values);
    }
    end(&f);
}

static void a_small_update_survives_16_bits(void **state)
{
    (void)state;
    for (fx_dtype dtype = FX_F16; dtype <= FX_BF16; dtype++) {
        federation f = begin((federation){
            .sites = 3, .bits = 8, .rows = 20, .columns = 20, .dtype = dtype, .start = 1.5F});
        for (size_t i = 0; i < f.count; i++)
            f.trained[i] = 1.5002F;
        open_round(&f);
        for (unsigned site = 0; site < f.sites; site++)
            assert_ok(upload(&f, site));
        assert_ok(close_round(&f));
        assert_true(fabsf(f.mean[0] - 1.5002F) < 1e-6);
        end(&f);
    }
}

static void what_words_cannot_hold_is_refused(void **state)
{
    (void)state;
    static const struct {
        float value;
        double weight;
        fx_role role;
        const char *cause;
    } cases[] = {
        {NAN, 1, FX_ROLE_WEIGHT, "not finite"},      {INFINITY, 1, FX_ROLE_STATISTIC, "not finite"},
        {1, 1e6, FX_ROLE_WEIGHT, "more than"},       {1e6F, 1e6, FX_ROLE_COUNTER, "more than"},
        {1, 1e-4, FX_ROLE_WEIGHT, "weight is from"}, {1, 1, FX_ROLE_OPAQUE, "differs"}};
    for (size_t i = 0; i < FX_COUNT(cases); i++) {
        federation f = begin((federation){.sites = 3,
                                          .bits = 8,
                                          .rows = 5,
                                          .columns = 9,
                                          .weight = cases[i].weight,
                                          .role = cases[i].role});
        f.trained[44] = cases[i].value;
        open_round(&f);
        assert_int_not_equal(upload(&f, 0), FX_OK);
        require(strstr(test_error.message, cases[i].cause));
        end(&f);
    }
}

static void any_changed_word_fails_the_check(void **state)
{
    (void)state;
    federation f = begin((federation){.sites = 3, .bits = 1, .rows = 30, .columns = 80});
    uint64_t seed = 1;
    play(&f, 1e-3, &seed);
    play(&f, 1e-3, &seed);
    for (const fx_word_run *r = f.map.runs; r < f.map.runs + f.map.run_count; r++)
        for (size_t i = 0; i < r->count; i++) {
            uint64_t *word = (uint64_t *)f.sums + 2 * r->offset + i, bit = 1ULL << i % r->width;
            *word ^= bit;
            assert_int_equal(close_round(&f), FX_ERR_DATA);
            *word ^= bit;
        }
    end(&f);
}

static void a_map_serves_only_its_own_terms(void **state)
{
    (void)state;
    federation f = begin((federation){.sites = 3, .bits = 1, .rows = 30, .columns = 80});
    uint64_t seed = 1;
    play(&f, 1e-3, &seed);
    open_round(&f);
    assert_false(f.map.is_first);
    f.bits = 2;
    open_round(&f);
    assert_true(f.map.is_first);
    for (f.stored.size--; f.stored.size; f.stored.size--) {
        fx_map map;
        assert_int_equal(fx_map_init(&map, f.base, fx_buf_text(&f.stored),
                                     &(fx_map_terms){.sites = 3, .bits = 1}, &test_error),
                         FX_ERR_DATA);
        fx_map_release(&map);
    }
    end(&f);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_sum_wraps_and_nothing_is_lost),
        cmocka_unit_test(the_residual_stays_small),
        cmocka_unit_test(pieces_keep_to_the_bits_on_any_threads),
        cmocka_unit_test(a_frozen_tensor_costs_nothing_and_thaws),
        cmocka_unit_test(a_variance_does_not_go_negative),
        cmocka_unit_test(a_small_update_survives_16_bits),
        cmocka_unit_test(what_words_cannot_hold_is_refused),
        cmocka_unit_test(any_changed_word_fails_the_check),
        cmocka_unit_test(a_map_serves_only_its_own_terms),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
