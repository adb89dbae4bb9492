/* Weighs what shows that secrecy was meant, and then gathers the keys of a new file. */
#include "pipelines/stages/secrecy.h"

#include <sodium.h>

#include "core/base/path.h"
#include "pipelines/stages/recipients.h"

typedef struct {
    const char *key_file;
    const char *const *recipients;
    size_t recipient_count;
} named_keys;

typedef struct {
    const fx_secrecy_facts *facts;
    const fx_context *ctx;
    fx_keyring *audience;
    bool drops_own;    /* A key_file takes the place of what opened the input. */
    bool drops_absent; /* A reader whose key is not at hand is no reason to refuse. */
} gathering;

fx_status fx_lineage_add(fx_lineage *lineage, fx_cursor stanzas, bool is_input, fx_arena *arena,
                         fx_error *err)
{
    if (stanzas.left == 0)
        return FX_OK;
    fx_cursor *inputs = fx_arena_grow(arena, lineage->inputs, lineage->input_count, sizeof *inputs);
    stanzas.data = fx_arena_copy(arena, stanzas.data, stanzas.left);
    if (!inputs || !stanzas.data)
        return fx_out_of_memory(err);
    lineage->exists = true;
    lineage->inputs = inputs;
    *(is_input ? &inputs[lineage->input_count++] : &lineage->precedent) = stanzas;
    return FX_OK;
}

static bool is_empty(const fx_keyring *ring)
{
    return !ring->count && !ring->passphrase;
}

static const fx_key *key_with_id(const fx_keyring *ring, fx_label id)
{
    for (size_t i = 0; i < ring->count; i++)
        if (fx_streq(fx_key_id_label(ring->keys[i]->id).text, id.text))
            return ring->keys[i];
    return NULL;
}

/* A side file has no use for a key that cannot read it back. */
static fx_status admit(const gathering *g, const fx_key *key, fx_error *err)
{
    bool is_useless = g->facts->purpose == FX_FILE_SIDE && key->kind == FX_KEY_PUBLIC;
    return is_useless ? FX_OK : fx_keyring_add_copy(g->audience, key, err);
}

static fx_status admit_all(const gathering *g, const fx_keyring *ring, fx_error *err)
{
    for (size_t i = 0; i < ring->count; i++)
        FX_TRY(admit(g, ring->keys[i], err));
    return FX_OK;
}

/* All that were given by name; else the first that was found, which is the plan's if it exists. */
static fx_status admit_own(const gathering *g, fx_error *err)
{
    fx_keyring *own = g->facts->offered;
    FX_TRY(fx_keyring_load(own, g->ctx, err));
    return own->file_count || !own->count ? admit_all(g, own, err) : admit(g, own->keys[0], err);
}

static fx_status admit_named(const gathering *g, named_keys named, fx_error *err)
{
    if (named.key_file)
        FX_TRY(fx_keyring_add(g->audience, named.key_file, g->ctx, err));
    for (size_t i = 0; i < named.recipient_count; i++)
        FX_TRY(fx_keyring_add_recipient(g->audience, named.recipients[i], g->ctx, err));
    return FX_OK;
}

static fx_status refuse_lockout(const gathering *g, fx_label reader, fx_error *err)
{
    fx_hint keep = fx_streq(reader.text, FX_PASSPHRASE_LABEL)
                       ? (fx_hint){"set FX_PASSPHRASE to it"}
                       : fx_hint_printf("give every reader's key, or public key, with %s",
                                        fx_option("key_file"));
    fx_hint choose =
        g->facts->purpose == FX_FILE_OUTPUT
            ? fx_hint_printf("with %s zstd+encrypted:key_file=KEY", fx_option("pipeline"))
            : (fx_hint){"in the plan's pipeline"};
    return fx_fail_with_hint(
        err, FX_ERR_DATA, FX_HINT("%s; or name the new keys %s", keep.text, choose.text),
        "'%s' would lock out the reader '%s' of what it follows, whose key is not at hand",
        g->facts->path, reader.text);
}

/* A passphrase that has opened nothing yet may be left over from other work, so it is tried. */
static fx_status keep_passphrase(const gathering *g, fx_cursor stanzas, fx_error *err)
{
    fx_keyring *own = g->facts->offered, tried = {.ask = own->ask, .loaded = true};
    if (g->audience->passphrase || (g->drops_own && own->passphrase))
        return FX_OK;
    if (fx_environment("FX_NEW_PASSPHRASE"))
        return fx_keyring_new_passphrase(g->audience, err);
    if (own->passphrase)
        return fx_keyring_copy_passphrase(g->audience, own, err);
    if (g->drops_absent)
        return FX_OK;

    uint8_t file_key[FX_KEY_SIZE];
    fx_codec_env env = {.keys = &tried, .ctx = g->ctx, .whole_file = true};
    fx_status st = fx_recipients_unwrap((fx_span){stanzas.data, stanzas.left}, file_key, &env, err);
    sodium_memzero(file_key, sizeof file_key);
    if (st == FX_OK)
        st = fx_keyring_copy_passphrase(g->audience, &tried, err);
    fx_keyring_release(&tried);
    return st == FX_ERR_DATA ? refuse_lockout(g, (fx_label){FX_PASSPHRASE_LABEL}, err) : st;
}

static fx_status keep_key(const gathering *g, fx_label reader, fx_error *err)
{
    if (key_with_id(g->audience, reader))
        return FX_OK;
    FX_TRY(fx_keyring_load(g->facts->offered, g->ctx, err));
    const fx_key *key = key_with_id(g->facts->offered, reader);
    if (key)
        return g->drops_own ? FX_OK : admit(g, key, err);
    return g->drops_absent ? FX_OK : refuse_lockout(g, reader, err);
}

/* Whoever could open every one of the files can open the new one. */
static fx_status keep_readers(const gathering *g, const fx_cursor *files, size_t count,
                              fx_error *err)
{
    fx_label reader;
    for (fx_cursor rest = count ? files[0] : (fx_cursor){0}; fx_recipients_next(&rest, &reader);) {
        size_t opened = 1;
        while (opened < count && fx_recipients_include(files[opened], reader))
            opened++;
        if (opened == count)
            FX_TRY(fx_streq(reader.text, FX_PASSPHRASE_LABEL) ? keep_passphrase(g, files[0], err)
                                                              : keep_key(g, reader, err));
    }
    return FX_OK;
}

static fx_status find_plan(const fx_secrecy_facts *facts, const fx_pipeline **planned,
                           fx_error *err)
{
    static const fx_pipeline none = {.count = 0};
    *planned = &none;
    return facts->find_plan ? facts->find_plan(facts->user, planned, err) : FX_OK;
}

static named_keys keys_named_by(const fx_pipeline *pipeline)
{
    if (!fx_pipeline_encrypts(pipeline))
        return (named_keys){0};
    const fx_value *file = fx_pipeline_value(pipeline, "key_file"),
                   *recipients = fx_pipeline_value(pipeline, "recipients");
    return (named_keys){file->given ? file->texts[0] : NULL, recipients->texts,
                        recipients->text_count};
}

static bool names_any(named_keys named)
{
    return named.key_file || named.recipient_count;
}

static fx_status gather(gathering *g, const fx_pipeline *pipeline, fx_error *err)
{
    const fx_secrecy_facts *facts = g->facts;
    const fx_lineage *lineage = &facts->lineage;
    fx_keyring *own = facts->offered;
    bool is_party = facts->purpose == FX_FILE_OF_PARTY, is_spec = facts->origin == FX_BY_SPEC;
    bool is_addressed = facts->recipient_count || facts->asks_passphrase;

    named_keys named = is_spec ? keys_named_by(pipeline) : (named_keys){0};
    bool asks_plan = !names_any(named) && !is_addressed && !(is_spec && own->file_count);
    if (asks_plan) {
        FX_TRY(find_plan(facts, &pipeline, err));
        named = keys_named_by(pipeline);
    }
    /* Each party of a run may keep its key in a place of its own. */
    bool stands_in = (asks_plan || is_party) && named.key_file && !fx_path_exists(named.key_file) &&
                     fx_keyring_has_own_source(own);
    if (stands_in)
        named.key_file = NULL;
    FX_TRY(admit_named(g, named, err));
    FX_TRY(admit_named(g, (named_keys){NULL, facts->recipients, facts->recipient_count}, err));
    if (facts->asks_passphrase)
        FX_TRY(fx_keyring_new_passphrase(g->audience, err));

    g->drops_own = named.key_file && lineage->exists;
    g->drops_absent =
        facts->purpose == FX_FILE_OF_RUN ? names_any(named) : named.key_file && !asks_plan;
    if (stands_in || (own->file_count && !g->drops_own) ||
        (is_party && !fx_keyring_has_secret_key(g->audience)))
        FX_TRY(admit_own(g, err));
    if (lineage->input_count)
        FX_TRY(keep_readers(g, lineage->inputs, lineage->input_count, err));
    else if (!names_any(named) && !is_addressed)
        FX_TRY(keep_readers(g, &lineage->precedent, 1, err));

    if (is_empty(g->audience))
        FX_TRY(admit_own(g, err));
    if (is_empty(g->audience) && !is_party)
        FX_TRY(fx_keyring_copy_passphrase(g->audience, own, err));
    if (!is_empty(g->audience))
        return FX_OK;
    return fx_fail_with_hint(err, FX_ERR_DATA,
                             FX_HINT("give one with %s, FX_KEY_FILE, FX_KEY or the plan's "
                                     "key_file; '%s key generate -o FILE' makes one",
                                     fx_option("key_file"), fx_program()),
                             "the pipeline 'encrypted' has no key");
}

/* The first of these that can read it back. A key comes before a passphrase, which is slow. */
static fx_status gather_for_side(gathering *g, fx_error *err)
{
    const fx_secrecy_facts *facts = g->facts;
    fx_keyring *own = facts->offered;
    bool has_own_key =
        fx_keyring_has_own_source(own) || (own->default_file && fx_path_exists(own->default_file));
    g->drops_absent = true;
    FX_TRY(admit_all(g, facts->output_audience, err));
    if (is_empty(g->audience) && facts->output_audience->passphrase)
        FX_TRY(fx_keyring_copy_passphrase(g->audience, facts->output_audience, err));
    if (is_empty(g->audience) && has_own_key)
        FX_TRY(keep_readers(g, &facts->lineage.precedent, 1, err));
    if (is_empty(g->audience) && has_own_key)
        FX_TRY(keep_readers(g, facts->lineage.inputs, facts->lineage.input_count, err));
    if (is_empty(g->audience) && has_own_key && !own->passphrase)
        FX_TRY(admit_own(g, err));
    if (is_empty(g->audience))
        FX_TRY(fx_keyring_copy_passphrase(g->audience, own, err));
    if (!is_empty(g->audience))
        return FX_OK;
    return fx_fail_with_hint(
        err, FX_ERR_DATA,
        FX_HINT("give a key of your own with %s; '%s key generate -o FILE' makes one",
                fx_option("key_file"), fx_program()),
        "'%s' must be encrypted, and there is no secret key here to read it back with",
        facts->path);
}

/* What shows that secrecy was meant, or NULL. A key in the environment may be left over, and shows
 * nothing. */
static fx_status find_sign(const fx_secrecy_facts *facts, const char **sign, fx_error *err)
{
    const fx_pipeline *planned = NULL;
    if (facts->origin != FX_BY_SPEC)
        FX_TRY(find_plan(facts, &planned, err));
    *sign = facts->lineage.exists                                         ? "an input is encrypted"
            : facts->offered->file_count                                  ? "a key is given"
            : planned && fx_pipeline_encrypts(planned)                    ? "the plan encrypts"
            : facts->output_audience && !is_empty(facts->output_audience) ? "the output is secret"
                                                                          : NULL;
    return FX_OK;
}

/* For a pipeline that does not encrypt: adds the stage, leaves it plain, or refuses. */
static fx_status settle_plain(fx_pipeline *pipeline, const fx_secrecy_facts *facts, fx_error *err)
{
    bool is_spec = facts->origin == FX_BY_SPEC && facts->purpose != FX_FILE_SIDE;
    /* A passphrase that opened the input asks for no more, if the output is meant to be plain. */
    bool only_opens = facts->offered->passphrase && (is_spec || pipeline->count == 0);
    bool is_demanded = facts->recipient_count || (facts->asks_passphrase && !only_opens);
    if (pipeline->count == 0)
        return is_demanded ? fx_fail_with_hint(err, FX_ERR_USAGE, "end the name in .pbuf",
                                               "only a proto can be encrypted, and '%s' is none",
                                               facts->path)
                           : FX_OK;

    const char *sign;
    fx_line name = fx_pipeline_name(pipeline);
    FX_TRY(find_sign(facts, &sign, err));
    if (is_spec && (is_demanded || (sign && !facts->lineage.exists)))
        return fx_fail_with_hint(
            err, FX_ERR_USAGE, "end it in 'encrypted', as in zstd+encrypted, or leave the key out",
            "%s asks to encrypt, and %s %s does not",
            fx_option(facts->recipient_count ? "recipient"
                      : is_demanded          ? "passphrase"
                                             : "key_file"),
            fx_option("pipeline"), name.text);
    if (is_spec || !(sign || is_demanded))
        return FX_OK;
    /* The plan's parties could not read an encrypted file. */
    if (facts->origin == FX_BY_PLAN && !is_demanded)
        return fx_fail_with_hint(
            err, FX_ERR_DATA,
            facts->purpose == FX_FILE_OUTPUT
                ? FX_HINT("give %s zstd+encrypted, or %s %s%s for a plain file",
                          fx_option("pipeline"), fx_option("pipeline"), name.text,
                          facts->lineage.exists ? "" : " and no key")
                : "end the plan's pipeline in 'encrypted'; or go on from a plain model, and give "
                  "any key in FX_KEY_FILE",
            "%s, and the plan's pipeline '%s' would leave '%s' plain", sign, name.text,
            facts->path);
    return fx_pipeline_add(pipeline, "encrypted", &(fx_step *){0}, err);
}

fx_status fx_secrecy_decide(fx_pipeline *pipeline, fx_keyring *audience,
                            const fx_secrecy_facts *facts, const fx_context *ctx, fx_error *err)
{
    gathering g = {facts, ctx, .audience = audience};
    *audience = (fx_keyring){.ask = facts->offered->ask, .loaded = true};
    if (!fx_pipeline_encrypts(pipeline))
        FX_TRY(settle_plain(pipeline, facts, err));
    if (!fx_pipeline_encrypts(pipeline))
        return FX_OK;
    return facts->purpose == FX_FILE_SIDE ? gather_for_side(&g, err) : gather(&g, pipeline, err);
}
