/* Reads PEFT's configs as PEFT does, compares them, and writes the result's. */
#include "pipelines/rounds/adapters/config.h"

#include <limits.h>
#include <math.h>
#include <regex.h>
#include <stdlib.h>

#include "core/formats/shards/adapter.h"

enum { LONGEST_PATTERN = 256 };
/* What PEFT takes for `r` and `lora_alpha` if a config has none. */
enum { DEFAULT_NUMBER = 8 };

/* These are linear in their tensors, which are therefore averaged as any others. */
static const char linear_kinds[] =
    "IA3 LN_TUNING PREFIX_TUNING PROMPT_TUNING P_TUNING TRAINABLE_TOKENS";
/* With one of these, what LoRA adds to a weight is no longer the product of its factors. */
static const char *const variants[] = {"use_dora", "use_qalora", "use_bdlora", "arrow_config",
                                       "kasa_config"};
/* These say what the adapter is applied to. */
static const char *const must_agree[] = {"peft_type",
                                         "base_model_name_or_path",
                                         "revision",
                                         "loftq_config",
                                         "layer_replication",
                                         "alora_invocation_tokens",
                                         "trainable_token_indices"};
/* Initialisations that change the base model: by its weights alone, or by the site's data. */
static const char splits_by_weights[] = "pissa olora loftq",
                  splits_by_data[] = "corda astra lora_ga";

static const char merge_first[] = "merge each adapter into its model, and aggregate the models";

/* NULL for all that PEFT writes for a setting that is off. */
static const json_t *setting(const fx_adapter_config *config, const char *key)
{
    const json_t *value = json_object_get(config->root, key);
    bool is_empty = (json_is_object(value) && !json_object_size(value)) ||
                    (json_is_string(value) && !json_string_length(value));
    return is_empty || json_is_null(value) || json_is_false(value) ? NULL : value;
}

static const char *text_of(const fx_adapter_config *config, const char *key)
{
    const char *text = json_string_value(setting(config, key));
    return text ? text : "";
}

const char *fx_adapter_config_changed_base(const fx_adapter_config *config)
{
    const char *name = text_of(config, "init_lora_weights");
    bool changed = fx_word_in(fx_label_lower(name).text, splits_by_weights) ||
                   fx_starts_with(name, "pissa_niter_");
    return changed ? name : NULL;
}

static fx_status check_kind(const fx_adapter_config *config, fx_error *err)
{
    const char *kind = text_of(config, "peft_type"), *start = text_of(config, "init_lora_weights");
    if (!fx_streq(kind, "LORA") && !fx_word_in(kind, linear_kinds))
        return fx_fail_with_hint(err, FX_ERR_DATA, merge_first,
                                 "'%s' has the peft_type '%s', which is not a product of two "
                                 "factors, and has no average",
                                 config->path, kind);
    for (size_t i = 0; i < FX_COUNT(variants); i++)
        if (setting(config, variants[i]))
            return fx_fail_with_hint(err, FX_ERR_DATA, merge_first,
                                     "'%s' sets %s, so the adapter is not a product of two "
                                     "factors, and has no average",
                                     config->path, variants[i]);
    if (fx_word_in(start, splits_by_data))
        return fx_fail_with_hint(err, FX_ERR_DATA, merge_first,
                                 "'%s' was initialised by '%s', which changes the base model in "
                                 "another way at each site",
                                 config->path, start);
    return FX_OK;
}

fx_status fx_adapter_config_read(fx_adapter_config *config, const fx_model *model, fx_arena *arena,
                                 fx_error *err)
{
    const char *text = fx_adapter_config_of(model);
    if (!text)
        return FX_OK;
    if (!(config->path = fx_adapter_config_source(model, arena)))
        return fx_out_of_memory(err);
    if (strlen(text) > FX_LARGEST_ADAPTER_CONFIG)
        return fx_fail_with_hint(err, FX_ERR_DATA, "save the adapter again with PEFT",
                                 "the config in '%s' takes more than the limit of %d bytes",
                                 config->path, FX_LARGEST_ADAPTER_CONFIG);
    return fx_adapter_config_parse(config, fx_span_of(text), err);
}

fx_status fx_adapter_config_parse(fx_adapter_config *config, fx_span text, fx_error *err)
{
    fx_status st = fx_blame_damage(err, fx_json_parse(&config->root, text, err));
    FX_TRY(fx_wrap(err, st, "cannot read '%s'", config->path));
    return check_kind(config, err);
}

static fx_label label_of(const json_t *value)
{
    fx_label label = {""};
    if (value && json_dumpb(value, label.text, sizeof label.text - 1,
                            JSON_ENCODE_ANY | JSON_ENSURE_ASCII) < sizeof label.text)
        return label;
    return fx_label_printf(value ? "too long to show" : "not set");
}

fx_status fx_adapter_config_check_like(const fx_adapter_config *config,
                                       const fx_adapter_config *first, fx_error *err)
{
    bool changed = fx_adapter_config_changed_base(config) || fx_adapter_config_changed_base(first);
    for (size_t i = 0; i < FX_COUNT(must_agree) + changed; i++) {
        const char *key = i < FX_COUNT(must_agree) ? must_agree[i] : "init_lora_weights";
        const json_t *ours = setting(config, key), *theirs = setting(first, key);
        if (ours != theirs && !json_equal(ours, theirs))
            return fx_fail_with_hint(err, FX_ERR_DATA,
                                     "aggregate adapters of one base model; if only its name "
                                     "differs, correct the config",
                                     "%s is %s in '%s', and %s in '%s'", key, label_of(ours).text,
                                     config->path, label_of(theirs).text, first->path);
    }
    return FX_OK;
}

/* PEFT's rule is Python's re.match(rf"(.*\.)?({key})$", name). This takes the part of that syntax
 * which POSIX shares, and \d. Counted repeats are left out, as they can take any time to compile.
 */
static bool compile(regex_t *regex, const char *key)
{
    fx_line pattern = {"^(.*\\.)?("};
    bool in_set = false;
    if (strlen(key) > LONGEST_PATTERN)
        return false;
    for (const char *at = key; *at; at++) {
        if (fx_starts_with(at, "\\d"))
            fx_line_add(&pattern, "", in_set ? "0-9" : "[0-9]"), at++;
        else if (*at == '\\' && at[1] && strchr(".-()[]{}|*+?^$\\", at[1]) && !in_set)
            fx_line_add(&pattern, "", "%.2s", at++);
        else if (fx_starts_with(at, "(?:"))
            fx_line_add(&pattern, "", "("), at += 2;
        else if (*at == '\\' || *at == '{' || fx_starts_with(at, "(?") ||
                 (strchr("*+?", *at) && at[1] && strchr("*+", at[1])))
            return false;
        else {
            in_set = *at == '[' || (in_set && *at != ']');
            fx_line_add(&pattern, "", "%c", *at);
        }
    }
    fx_line_add(&pattern, "", ")$");
    return regcomp(regex, pattern.text, REG_EXTENDED | REG_NOSUB) == 0;
}

/* For each module, the value of the first pattern that matches it, or else the general one. */
static fx_status look_up(const fx_adapter_config *config, const char *general, const char *patterns,
                         const fx_adapter_scaling *modules, size_t count, const json_t **values,
                         fx_error *err)
{
    const char *key;
    json_t *value;
    json_object_foreach (json_object_get(config->root, patterns), key, value) {
        regex_t regex;
        if (!compile(&regex, key))
            return fx_fail_with_hint(err, FX_ERR_DATA, "write the modules' names there instead",
                                     "'%s' has a pattern in %s that fx cannot match: '%s'",
                                     config->path, patterns, key);
        for (size_t i = 0; i < count; i++)
            if (!values[i] && regexec(&regex, modules[i].name, 0, NULL, 0) == 0)
                values[i] = value;
        regfree(&regex);
    }
    for (size_t i = 0; i < count; i++)
        values[i] = values[i] ? values[i] : json_object_get(config->root, general);
    return FX_OK;
}

static double divisor(const fx_adapter_config *config, size_t rank)
{
    return setting(config, "use_rslora") ? sqrt((double)rank) : (double)rank;
}

fx_status fx_adapter_config_look_up(const fx_adapter_config *config, fx_adapter_scaling *modules,
                                    size_t count, fx_error *err)
{
    const json_t **ranks = calloc(2 * count + 1, sizeof(json_t *));
    if (!ranks)
        return fx_out_of_memory(err);
    const json_t **alphas = ranks + count;
    fx_status st = look_up(config, "r", "rank_pattern", modules, count, ranks, err);
    if (st == FX_OK)
        st = look_up(config, "lora_alpha", "alpha_pattern", modules, count, alphas, err);
    for (size_t i = 0; st == FX_OK && i < count; i++) {
        json_int_t rank = ranks[i] ? json_integer_value(ranks[i]) : DEFAULT_NUMBER;
        double alpha = alphas[i] ? json_number_value(alphas[i]) : DEFAULT_NUMBER;
        modules[i].rank = (size_t)rank;
        modules[i].scale = alpha / divisor(config, modules[i].rank);
        if (rank <= 0 || !isnormal(modules[i].scale))
            st = fx_fail_with_hint(err, FX_ERR_DATA, "save the adapter again with PEFT",
                                   "'%s' gives '%s' no valid rank and lora_alpha", config->path,
                                   modules[i].name);
    }
    free(ranks);
    return st;
}

/* PEFT declares lora_alpha an integer, and takes any number. */
static json_t *alpha_of(const fx_adapter_config *config, const fx_adapter_scaling *module)
{
    double alpha = module->scale * divisor(config, module->rank), whole = round(alpha);
    bool is_whole = fabs(whole) < INT_MAX && fabs(alpha - whole) < 1e-12 * fabs(alpha);
    return is_whole ? json_integer((json_int_t)whole) : json_real(alpha);
}

/* Takes over `value`. The pattern matches this one module. */
static bool add_exception(json_t *root, const char *general, const char *patterns, const char *name,
                          json_t *value)
{
    if (json_equal(value, json_object_get(root, general))) {
        json_decref(value);
        return true;
    }
    fx_line pattern = {"^"};
    for (; *name; name++)
        fx_line_add(&pattern, "", strchr(".()[]{}|*+?^$\\", *name) ? "\\%c" : "%c", *name);
    return json_object_set_new(json_object_get(root, patterns), pattern.text, value) == 0;
}

fx_status fx_adapter_config_restate(fx_adapter_config *config, const fx_adapter_scaling *modules,
                                    size_t count, fx_error *err)
{
    const fx_adapter_scaling *widest = modules;
    for (size_t i = 1; i < count; i++)
        widest = modules[i].rank > widest->rank ? &modules[i] : widest;
    json_t *root = config->root;
    bool ok = !json_object_set_new(root, "r", json_integer((json_int_t)widest->rank)) &&
              !json_object_set_new(root, "lora_alpha", alpha_of(config, widest)) &&
              !json_object_set_new(root, "rank_pattern", json_object()) &&
              !json_object_set_new(root, "alpha_pattern", json_object());
    for (const fx_adapter_scaling *module = modules; ok && module < modules + count; module++)
        ok = add_exception(root, "r", "rank_pattern", module->name,
                           json_integer((json_int_t)module->rank)) &&
             add_exception(root, "lora_alpha", "alpha_pattern", module->name,
                           alpha_of(config, module));
    return ok ? FX_OK : fx_out_of_memory(err);
}

const char *fx_adapter_config_text(const fx_adapter_config *config, fx_arena *arena)
{
    size_t size = json_dumpb(config->root, NULL, 0, JSON_INDENT(2));
    char *text = size ? FX_NEW(arena, char, size + 2) : NULL;
    if (!text || json_dumpb(config->root, text, size, JSON_INDENT(2)) != size)
        return NULL;
    text[size] = '\n';
    return text;
}
