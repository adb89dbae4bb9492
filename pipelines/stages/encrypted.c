/* The encrypted stage: ChaCha20-Poly1305 over each chunk, under a key made for this file alone.
 * Its header is a commitment to that key, then the key wrapped for each recipient. */
#include "pipelines/stages/encrypted.h"

#include <sodium.h>
#include <stdatomic.h>

#include "pipelines/stages/narrow.h"

enum { KEY_FILE, RECIPIENTS, NARROW };
enum {
    TAG_SIZE = crypto_aead_chacha20poly1305_ietf_ABYTES,
    NONCE_SIZE = crypto_aead_chacha20poly1305_ietf_NPUBBYTES,
};

static const fx_setting settings[] = {
    [KEY_FILE] = {"key_file", FX_SETTING_TEXT, .help = "the file that holds the key",
                  .is_path = true},
    [RECIPIENTS] = {"recipients", FX_SETTING_LIST,
                    .help = "public keys, or their files, to encrypt for too", .is_path = true},
    [NARROW] = FX_NARROW_SETTING,
};

typedef struct {
    uint8_t file_key[FX_KEY_SIZE], chunk_key[FX_KEY_SIZE], commitment[FX_KEY_SIZE];
    /* A writer's ledger of nonces: a flag for each chunk of its model. A reader's is empty. */
    size_t positions;
    uint64_t *first_chunk;
    atomic_bool *used;
} state;

static fx_status allocate(void **memory, fx_error *err)
{
    FX_TRY(fx_crypto_start(err));
    state *s = *memory = sodium_malloc(sizeof *s);
    if (!s)
        return fx_out_of_memory(err);
    *s = (state){0};
    return FX_OK;
}

/* Poly1305 does not commit to its key: without this, one file could show different models to
 * different recipients. */
static void derive(state *s)
{
    fx_key_derive(s->chunk_key, s->file_key, "fx chunks");
    fx_key_derive(s->commitment, s->file_key, "fx commitment");
}

static fx_status open_ledger(state *s, const fx_model *model, fx_error *err)
{
    s->positions = model->count + 1; /* The last is for what closes the file. */
    s->first_chunk = calloc(s->positions + 1, sizeof *s->first_chunk);
    for (size_t i = 0; s->first_chunk && i < s->positions; i++)
        s->first_chunk[i + 1] =
            s->first_chunk[i] +
            (i < model->count ? fx_tensor_chunks(&model->tensors[i]) : FX_CLOSING_CHUNKS);
    s->used = s->first_chunk ? calloc(s->first_chunk[s->positions] + 1, sizeof *s->used) : NULL;
    return s->used ? FX_OK : fx_out_of_memory(err);
}

static fx_status begin(const fx_step *step, const fx_codec_env *env, fx_buf *header, void **memory,
                       fx_error *err)
{
    (void)step;
    if (!env->keys || (!env->keys->count && !env->keys->passphrase))
        return fx_fail(err, FX_ERR_USAGE, "there is no one to encrypt for");
    FX_TRY(allocate(memory, err));
    state *s = *memory;
    FX_TRY(open_ledger(s, env->model, err));
    randombytes_buf(s->file_key, sizeof s->file_key);
    derive(s);
    fx_buf_append(header, s->commitment, sizeof s->commitment);
    return fx_recipients_wrap(header, s->file_key, env->keys, err);
}

static void end(void *memory)
{
    state *s = memory;
    free(s->first_chunk);
    free(s->used);
    sodium_free(s);
}

fx_cursor fx_encrypted_stanzas(fx_span header)
{
    fx_cursor stanzas = fx_cursor_over(header);
    fx_take(&stanzas, FX_KEY_SIZE);
    return stanzas;
}

fx_label fx_encrypted_keyed_hash(const fx_chain *chain, const char *text)
{
    const state *s = fx_chain_last_state(chain);
    uint8_t hash[FX_KEY_SIZE];
    fx_label label;
    fx_key_derive(hash, s->file_key, fx_label_printf("fx signed %s", text).text);
    sodium_bin2hex(label.text, sizeof label.text, hash, sizeof hash);
    return label;
}

static fx_status resume(fx_span header, unsigned version, const fx_codec_env *env, void **memory,
                        fx_error *err)
{
    (void)version;
    fx_cursor stanzas = fx_encrypted_stanzas(header);
    if (stanzas.left == 0)
        return fx_reject(err, "its encryption header is malformed");
    FX_TRY(allocate(memory, err));
    state *s = *memory;
    FX_TRY(fx_recipients_unwrap((fx_span){stanzas.data, stanzas.left}, s->file_key, env, err));
    derive(s);
    if (sodium_memcmp(s->commitment, header.data, FX_KEY_SIZE) != 0)
        return fx_reject(err, "its key does not match its commitment: the header was changed");
    return FX_OK;
}

/* The key is never used for another file, so a counter is a safe nonce. */
static void make_nonce(uint8_t nonce[NONCE_SIZE], const fx_coding *coding)
{
    fx_store(nonce, coding->position, 4);
    fx_store(nonce + 4, coding->index, 8);
}

static bool claim_nonce(const state *s, const fx_coding *coding)
{
    if (coding->position >= s->positions)
        return false;
    const uint64_t *first = &s->first_chunk[coding->position];
    return coding->index < first[1] - first[0] &&
           !atomic_exchange(&s->used[first[0] + coding->index], true);
}

static fx_status forward(const fx_coding *coding, fx_span in, fx_room *out, fx_error *err)
{
    const state *s = coding->state;
    if (!claim_nonce(s, coding))
        return fx_fail(err, FX_ERR_USAGE, "this chunk would be encrypted with a nonce used before");
    uint8_t nonce[NONCE_SIZE];
    make_nonce(nonce, coding);
    crypto_aead_chacha20poly1305_ietf_encrypt(out->data, NULL, in.data, in.size,
                                              coding->binding.data, coding->binding.size, NULL,
                                              nonce, s->chunk_key);
    out->size = in.size + TAG_SIZE;
    return FX_OK;
}

static fx_status backward(const fx_coding *coding, fx_span in, fx_room *out, fx_error *err)
{
    const state *s = coding->state;
    uint8_t nonce[NONCE_SIZE];
    make_nonce(nonce, coding);
    if (in.size < TAG_SIZE || in.size - TAG_SIZE > out->capacity ||
        crypto_aead_chacha20poly1305_ietf_decrypt(out->data, NULL, NULL, in.data, in.size,
                                                  coding->binding.data, coding->binding.size, nonce,
                                                  s->chunk_key) != 0)
        return fx_reject(err,
                         "it fails authentication: the key is right, but the file was changed");
    out->size = in.size - TAG_SIZE;
    return FX_OK;
}

const fx_stage fx_stage_encrypted = {
    .name = "encrypted",
    .class_name = "EncryptedPipeline",
    .summary = "authenticated encryption",
    .workspace_settings = "key_file=keys/model.key,narrow=true",
    .encrypts = true,
    FX_SETTINGS(settings),
    .stored_dtype = fx_narrowed_dtype,
    .codec = &(const fx_codec){.id = 3,
                               .newest_version = 1,
                               .order = 3,
                               .overhead = TAG_SIZE,
                               .begin = begin,
                               .resume = resume,
                               .end = end,
                               .forward = forward,
                               .backward = backward},
};
