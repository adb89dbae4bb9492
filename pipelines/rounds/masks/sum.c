/* Refuses what needs single sites, and adds up the uploads a run at a time. */
#include "pipelines/rounds/masks/sum.h"

#include <inttypes.h>

#include "core/model/metadata.h"
#include "pipelines/rounds/masks/packed.h"

static const fx_model *find_site(const fx_round_request *request, bool is_masked)
{
    for (size_t i = 0; i < request->count; i++)
        if (fx_is_masked_upload(request->sites[i]) == is_masked)
            return request->sites[i];
    return NULL;
}

bool fx_round_is_masked(const fx_round_request *request)
{
    return find_site(request, true);
}

static const char *option_for_single_sites(const fx_round_request *request)
{
    const double *settings = request->strategy.settings;
    return settings[FX_CLIP] > 0                         ? "clip"
           : settings[FX_UPDATES] > 0                    ? "updates"
           : settings[FX_PARTIAL] > 0                    ? "partial"
           : settings[FX_BAD_SITES] == FX_SKIP_BAD_SITES ? "bad_sites"
           : settings[FX_RANK] > 0                       ? "rank"
           : request->like                               ? "like"
                                                         : NULL;
}

static fx_status check_request(const fx_round_request *request, fx_error *err)
{
    static const char why[] = "masked uploads show only their sum";
    const fx_model *plain = find_site(request, false);
    const char *option = option_for_single_sites(request);
    if (plain)
        return fx_fail_with_hint(err, FX_ERR_DATA, "give only the masked uploads of one round",
                                 "'%s' is a masked upload, and '%s' is not",
                                 find_site(request, true)->path, plain->path);
    if (request->weights)
        return fx_fail_with_hint(err, FX_ERR_USAGE, FX_HINT("leave out %s", fx_option("weights")),
                                 "each site has put its own weight into its masked upload");
    if (request->strategy.method != &fx_method_weighted_average)
        return fx_fail_with_hint(err, FX_ERR_USAGE, FX_HINT("leave out %s", fx_option("method")),
                                 "%s needs single sites, and %s", request->strategy.method->name,
                                 why);
    if (option)
        return fx_fail_with_hint(err, FX_ERR_USAGE, "leave it out", "%s needs single sites, and %s",
                                 fx_option(option), why);
    if (!request->store)
        return fx_fail_with_hint(err, FX_ERR_USAGE, "ask for the average instead",
                                 "the table needs single sites, and %s", why);
    if (!request->base)
        return fx_fail_with_hint(err, FX_ERR_USAGE, FX_HINT("give it with %s", fx_option("base")),
                                 "masked uploads need the model that the round started from");
    return FX_OK;
}

/* Reads the whole chunks that a run lies in. */
static fx_status read_chunks(fx_reader *reader, const fx_word_run *run, uint8_t *bytes,
                             fx_scratch *scratch, fx_error *err)
{
    uint64_t end = run->offset + fx_word_run_size(run);
    for (uint64_t chunk = run->offset / FX_CHUNK_VALUES; chunk * FX_CHUNK_VALUES < end; chunk++) {
        FX_TRY(fx_reader_read(reader, chunk, bytes, scratch, err));
        bytes += FX_CHUNK_VALUES;
    }
    return FX_OK;
}

static fx_status add_run(const fx_masked_sum *sum, const fx_word_run *run, uint64_t *words,
                         fx_scratch *scratch, fx_error *err)
{
    size_t size = fx_word_run_size(run);
    uint8_t *total = fx_scratch_push(scratch, 2 * (size + FX_CHUNK_VALUES));
    if (!total)
        return fx_out_of_memory(err);
    uint8_t *chunks = total + size;
    memset(total, 0, size);
    for (size_t i = 0; i < sum->roll.map.terms.sites; i++) {
        FX_TRY(read_chunks(sum->words[i], run, chunks, scratch, err));
        fx_words_add(total, chunks + run->offset % FX_CHUNK_VALUES, run->count, run->width);
    }
    fx_words_unpack(words, total, run->count, run->width);
    return FX_OK;
}

static fx_status read_sums(void *user, size_t run, uint64_t *words, fx_scratch *scratch,
                           fx_error *err)
{
    const fx_masked_sum *sum = user;
    fx_scratch_level mark = fx_scratch_mark(scratch);
    fx_status st = add_run(sum, &sum->roll.map.runs[run], words, scratch, err);
    fx_scratch_rewind(scratch, mark);
    return st;
}

static fx_status open_words(fx_reader **reader, const fx_model *upload, const fx_map *map,
                            fx_error *err)
{
    static const char hint[] = "get it again from its site, which must have this release";
    const fx_tensor *words = fx_model_find(upload, FX_MASK_WORDS_TENSOR);
    if (words->count != map->size)
        return fx_fail_with_hint(err, FX_ERR_DATA, hint,
                                 "'%s' has %" PRIu64
                                 " bytes of words, and this base needs %" PRIu64,
                                 upload->path, words->count, map->size);
    FX_TRY(fx_reader_new(reader, upload, words, err));
    if ((*reader)->sequential)
        return fx_fail_with_hint(err, FX_ERR_DATA, hint, "'%s' is not stored as a site stores it",
                                 upload->path);
    return FX_OK;
}

/* The average is the base's descendant by construction, so its origin is not put to the vote. */
static void stand_in(fx_masked_sum *sum, const fx_round_request *request)
{
    fx_model *site = sum->mean.model;
    site->has_round = true;
    site->round = sum->roll.header.round - 1; /* A result is one round after its sites. */
    fx_metadata_share(site, request->base);
    sum->request = *request;
    sum->request.sites = (const fx_model *const *)&sum->mean.model;
    sum->request.weights = &sum->mean.weight;
    sum->request.count = 1;
    sum->request.strategy.settings[FX_BAD_SITES] = FX_KEEP_BAD_SITES;
    sum->request.map = fx_buf_text(&sum->mean.next_map);
}

fx_status fx_masked_sum_init(fx_masked_sum *sum, const fx_round_request *request,
                             const fx_context *ctx, fx_error *err)
{
    FX_TRY(check_request(request, err));
    FX_TRY(fx_roll_call(&sum->roll, request, ctx, err));
    for (size_t i = 0; i < request->count; i++)
        FX_TRY(open_words(&sum->words[i], request->sites[i], &sum->roll.map, err));
    FX_TRY(fx_masked_mean_init(&sum->mean, &sum->roll.map, (fx_summed_words){read_sums, sum},
                               fx_mask_context(&sum->roll.header).bytes, ctx, err));
    stand_in(sum, request);
    return fx_buf_check(&sum->mean.next_map, err);
}

void fx_masked_sum_release(fx_masked_sum *sum)
{
    fx_masked_mean_release(&sum->mean);
    for (size_t i = 0; i < FX_COUNT(sum->words); i++)
        fx_reader_free(sum->words[i]);
    fx_roll_release(&sum->roll);
}
