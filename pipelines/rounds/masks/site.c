/* Makes an upload. It waits in a private file until the ledger has it, so no byte leaves sooner. */
#include "pipelines/rounds/masks/site.h"

#include <stdlib.h>

#include "core/base/spool.h"
#include "core/model/metadata.h"
#include "core/model/roles.h"
#include "core/model/view.h"
#include "pipelines/rounds/adapters/pairs.h"
#include "pipelines/rounds/masks/packed.h"
#include "pipelines/rounds/masks/words.h"
#include "pipelines/rounds/state/residual.h"

/* Leaves `path` NULL unless the file has the key of a site on the roster. */
static fx_status try_key(fx_masking *self, const char *file, const char **path, fx_error *err)
{
    if (*path || !file)
        return FX_OK;
    fx_key_free(self->key);
    self->key = NULL;
    FX_TRY(fx_key_load(&self->key, file, self->request.ctx, err));
    self->header.place = fx_roster_place(self->request.roster, self->key);
    *path = self->header.place < self->request.roster->count ? file : NULL;
    return FX_OK;
}

static fx_status find_key(fx_masking *self, const char **path, fx_error *err)
{
    const fx_masking_request *r = &self->request;
    const char *named = fx_masked_text(r->pipeline, FX_MASKED_KEY_FILE);
    for (size_t i = 0; i < r->key_file_count; i++)
        FX_TRY(try_key(self, r->key_files[i], path, err));
    FX_TRY(try_key(self, named ? named : fx_environment("FX_KEY_FILE"), path, err));
    if (*path)
        return FX_OK;
    if (!self->key || self->key->kind != FX_KEY_PRIVATE)
        return fx_fail_with_hint(
            err, FX_ERR_DATA,
            FX_HINT("name its file with %s; 'man fx-key' says how to make a key pair",
                    fx_option("key_file")),
            "the pipeline 'masked' needs this site's private key");
    return fx_fail_with_hint(
        err, FX_ERR_DATA, "give the key of a listed site, or agree on a new roster with all sites",
        "the key %s is not on the roster '%s'", fx_key_id_label(self->key->id).text,
        fx_masked_text(r->pipeline, FX_MASKED_ROSTER));
}

fx_status fx_masking_identify(fx_masking *self, const fx_masking_request *request, fx_error *err)
{
    const char *key_path = NULL, *path = fx_masked_text(request->pipeline, FX_MASKED_LEDGER);
    self->request = *request;
    FX_TRY(find_key(self, &key_path, err));
    if (!path) {
        char *real = realpath(key_path, NULL); /* A link to the key leads to the same ledger. */
        if (!real)
            return fx_fail_errno(err, FX_ERR_DATA, "cannot find the ledger of '%s'", key_path);
        path = fx_arena_printf(&self->arena, "%s" FX_LEDGER_SUFFIX, real);
        free(real);
    }
    return path ? fx_ledger_open(&self->ledger, path, self->key, err) : fx_out_of_memory(err);
}

/* The server cannot see this for itself. */
static fx_status check_adapters(fx_masking *self, fx_error *err)
{
    fx_pairs pairs = {(const fx_model *[]){self->request.model, self->base}, 2, .sites = 1};
    FX_TRY(fx_pairs_find(&pairs, &self->arena, err));
    for (const fx_module *each = pairs.modules; each < pairs.modules + pairs.module_count; each++) {
        bool is_frozen = false;
        for (fx_side side = FX_LEFT; !is_frozen && side <= FX_RIGHT; side++)
            FX_TRY(fx_members_agree(each, pairs.count, each->names[side], &is_frozen, err));
        if (!is_frozen)
            return fx_fail_with_hint(
                err, FX_ERR_DATA, "freeze the same factor at all sites, or merge the adapter",
                "both '%s' and '%s' were trained, and a masked sum of factors is not the sum of "
                "their products",
                each->names[FX_LEFT], each->names[FX_RIGHT]);
    }
    return FX_OK;
}

static fx_status settle_context(fx_masking *self, fx_error *err)
{
    const fx_masking_request *r = &self->request;
    fx_mask_header *header = &self->header;
    fx_map_terms terms = {.sites = (unsigned)r->roster->count,
                          .bits = r->pipeline->steps[0].values[FX_MASKED_BITS].number};
    memcpy(terms.roster, r->roster->digest.bytes, sizeof terms.roster);
    FX_TRY(fx_map_init(&self->map, self->base, fx_metadata_get(r->base, FX_METADATA_MAP), &terms,
                       err));

    const char *run = fx_masked_text(r->pipeline, FX_MASKED_RUN);
    fx_mask_digest texts[] = {fx_mask_digest_of(fx_span_of(run ? run : "")),
                              fx_mask_digest_of(fx_span_of(r->subject))};
    header->round = r->round;
    header->bits = terms.bits;
    header->roster = r->roster->digest;
    memcpy(header->map.bytes, self->map.digest, sizeof header->map);
    header->subject = fx_mask_digest_of((fx_span){(const uint8_t *)texts, sizeof texts});
    header->site_count = r->roster->count;
    for (size_t i = 0; i < header->site_count; i++)
        memcpy(header->ids[i], r->roster->sites[i].id, FX_KEY_ID_SIZE);
    return fx_model_fingerprint(r->base, &header->base, r->ctx, err);
}

/* A state's record knows its step by how three digests start. Its `inputs` is the context, and its
 * `base` is the key's id and then the map's origin. */
static uint64_t tag_of(const uint8_t *digest)
{
    return fx_load(digest, sizeof(uint64_t));
}

static uint64_t footing_of(const fx_masking *self)
{
    return tag_of(self->key->id) << 32 |
           (self->map.is_first ? 0 : (uint32_t)tag_of(self->map.origin));
}

/* The state and the base are two witnesses of what the key has done. */
static fx_status check_ledger(const fx_masking *self, fx_error *err)
{
    const fx_state_record *last = &self->request.last->record;
    bool is_own_state = last->step && last->base >> 32 == footing_of(self) >> 32;
    if (is_own_state && !fx_ledger_find(&self->ledger, &last->inputs, sizeof last->inputs))
        return fx_ledger_refuse_as_behind(&self->ledger, "this site's last upload", err);
    if (!self->map.is_first && !fx_ledger_find(&self->ledger, self->map.origin, FX_MAP_DIGEST))
        return fx_ledger_refuse_as_behind(&self->ledger, "the sum that gave the base", err);
    return FX_OK;
}

/* What the site still owed when the sum behind the base was made. A first round owes nothing. */
static const fx_model *residual_for_base(const fx_masking *self)
{
    const fx_state *last = self->request.last;
    if (self->map.is_first)
        return NULL;
    if (last->record.inputs == tag_of(self->map.origin))
        return last->after[FX_PART_RESIDUAL];
    if (last->record.base == footing_of(self)) /* A retry, or the last round came to no sum. */
        return last->before[FX_PART_RESIDUAL];
    fx_warn(self->request.ctx,
            "this site's residual is not that of the sum that gave the base, and starts again from "
            "zero; to lose nothing, keep one for the whole run");
    return NULL;
}

static fx_status follow(fx_masking *self, fx_error *err)
{
    const fx_model *owed = residual_for_base(self);
    FX_TRY(fx_state_check_part(owed, self->base, err));
    FX_TRY(fx_residual_index(&self->residual, self->base, err));
    self->next =
        (fx_state){{FX_KIND_SENDER, .step = self->request.last->record.step + 1, .has_round = true,
                    .round = self->header.round, .base = footing_of(self),
                    .inputs = tag_of(fx_mask_context(&self->header).bytes)},
                   .before[FX_PART_RESIDUAL] = owed,
                   .after[FX_PART_RESIDUAL] = self->residual};
    return FX_OK;
}

fx_status fx_masking_begin(fx_masking *self, const fx_masking_request *request, fx_error *err)
{
    FX_TRY(fx_masking_identify(self, request, err));
    FX_TRY(fx_view_new(&self->base, request->base, err));
    FX_TRY(fx_model_index_names(self->base, err));
    FX_TRY(fx_roles_settle(self->base, self->base, err));
    FX_TRY(check_adapters(self, err));
    FX_TRY(settle_context(self, err));
    FX_TRY(check_ledger(self, err));
    FX_TRY(follow(self, err));
    return fx_streams_new(&self->streams, request->roster, self->key,
                          fx_mask_context(&self->header), err);
}

typedef struct {
    crypto_generichash_state hash;
    fx_masking *masking;
    fx_model *upload;
    fx_residual_fn *keep;
    void *user;
    fx_chunk next; /* Of the residual. */
} making;

static fx_status mask(void *user, size_t run, uint64_t *words, uint8_t *bytes, fx_scratch *scratch,
                      fx_error *err)
{
    const fx_masking *self = ((making *)user)->masking;
    fx_words_pack(bytes, words, self->map.runs[run].count, self->map.runs[run].width);
    return fx_streams_mask(self->streams, &self->map, run, bytes, scratch, err);
}

static fx_status emit(void *user, fx_span bytes, fx_error *err)
{
    making *m = user;
    crypto_generichash_update(&m->hash, bytes.data, bytes.size);
    return fx_spool_append(&m->upload->input, bytes.data, bytes.size, err);
}

static fx_status keep_owed(void *user, const float *owed, fx_error *err)
{
    making *m = user;
    FX_TRY(m->keep(m->user, &(fx_packed_chunk){&m->next, .lost = owed}, err));
    if (++m->next.index == fx_tensor_chunks(m->next.tensor))
        m->next = (fx_chunk){.tensor = m->next.tensor + 1};
    return FX_OK;
}

/* Its bytes are the next in the spool. */
static fx_status add_tensor(fx_model *upload, const char *name, uint64_t size, fx_error *err)
{
    fx_tensor tensor = {name, FX_U8, 1, &size, .offset = upload->input.size, .stored_size = size};
    return fx_model_add(upload, &tensor, err);
}

static fx_status start_upload(making *m, fx_error *err)
{
    const fx_masking *self = m->masking;
    FX_TRY(fx_model_new(&m->upload, "the upload", err));
    FX_TRY(fx_spool_create(&m->upload->input, err));
    m->upload->has_round = true;
    m->upload->round = self->header.round;

    fx_buf header = {0};
    fx_mask_header_append(&header, &self->header);
    fx_status st = fx_buf_check(&header, err);
    if (st == FX_OK)
        st = add_tensor(m->upload, FX_MASK_HEADER_TENSOR, header.size, err);
    if (st == FX_OK)
        st = emit(m, fx_buf_span(&header), err);
    fx_buf_release(&header);
    FX_TRY(st);
    FX_TRY(add_tensor(m->upload, FX_MASK_WORDS_TENSOR, self->map.size, err));
    return fx_model_index_names(m->upload, err);
}

static fx_status make_and_record(making *m, fx_error *err)
{
    fx_masking *self = m->masking;
    const fx_masking_request *r = &self->request;
    fx_ledger_entry entry = {fx_mask_context(&self->header), .roster = self->header.roster};
    fx_words_request words = {.map = &self->map,
                              .model = r->model,
                              .residual = self->next.before[FX_PART_RESIDUAL],
                              .weight = r->weight,
                              .mask = mask,
                              .emit = emit,
                              .keep = keep_owed,
                              .user = m};
    crypto_generichash_init(&m->hash, NULL, 0, sizeof entry.upload);
    FX_TRY(start_upload(m, err));
    FX_TRY(fx_words_make(&words, r->ctx, err));
    FX_TRY(fx_spool_finish(&m->upload->input, err));
    crypto_generichash_final(&m->hash, entry.upload.bytes, sizeof entry.upload);

    FX_TRY(fx_model_checksum(r->model, &entry.trained, r->ctx, err));
    if (entry.trained == self->header.base.checksum)
        entry.trained = 0;
    return fx_ledger_record(&self->ledger, entry, r->round, err);
}

fx_status fx_masking_run(fx_masking *self, fx_residual_fn *keep, void *user, fx_error *err)
{
    making m = {
        .masking = self, .keep = keep, .user = user, .next.tensor = self->residual->tensors};
    fx_status st = make_and_record(&m, err);
    if (st == FX_OK)
        self->upload = m.upload;
    else
        fx_model_free(m.upload);
    return st;
}

void fx_masking_release(fx_masking *self)
{
    fx_model_free(self->upload);
    fx_streams_free(self->streams);
    fx_ledger_release(&self->ledger);
    fx_key_free(self->key);
    fx_map_release(&self->map);
    fx_model_free(self->residual);
    fx_model_free(self->base);
    fx_arena_release(&self->arena);
}
