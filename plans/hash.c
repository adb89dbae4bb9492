/* Hashes PyYAML's dump of the merged plan. */
#include "plans/hash.h"

#include <sha2.h>
#include <stdlib.h>

#include "plans/release.h"
#include "plans/yaml/dump.h"

/* OpenFL takes the first digits of the hash for a place in this range. */
enum { PORT_DIGITS = 8, FIRST_AUTO_PORT = 49152, AUTO_PORTS = 11847 };

static fx_status check_hashable(const fx_plan *plan, fx_error *err)
{
    if (plan->yaml.rare_type.source)
        return fx_fail_at(err,
                          fx_fail_with_hint(err, FX_ERR_DATA,
                                            "write it as text, a list or a mapping",
                                            "fx cannot reproduce OpenFL's hash of this tag"),
                          plan->yaml.rare_type);
    for (size_t i = 0; i < plan->root->count; i++) {
        const fx_entry *section = &plan->root->entries[i];
        if (section->value->kind != FX_NODE_MAP)
            return fx_fail_at(
                err,
                fx_fail_with_hint(err, FX_ERR_DATA, FX_HINT("run '%s plan validate'", fx_program()),
                                  "OpenFL cannot load the plan: '%s' is not a mapping",
                                  section->key->text),
                section->key->at);
    }
    return FX_OK;
}

fx_status fx_plan_hash(fx_plan *plan, fx_label *hash, fx_error *err)
{
    FX_TRY(check_hashable(plan, err));
    fx_buf text = {0};
    fx_status st = fx_yaml_dump(plan->root, &text, err);
    if (st == FX_OK)
        SHA384Data(text.data, text.size, hash->text);
    fx_buf_release(&text);
    return st;
}

static fx_status hash_for(const fx_source *source, fx_release release, fx_label *hash,
                          fx_error *err)
{
    fx_plan plan = {.release = release, .shipped_defaults_only = true};
    fx_status st = fx_plan_parse(&plan, source, err);
    st = st == FX_OK ? fx_plan_hash(&plan, hash, err) : fx_fail_at(err, st, plan.failed_at);
    fx_plan_release(&plan);
    return st;
}

fx_status fx_plan_sure_hash(const fx_source *source, fx_release release, fx_label *hash,
                            fx_error *err)
{
    fx_release_origin origin;
    FX_TRY(fx_plan_find_release(source, &release, &origin, err));
    FX_TRY(hash_for(source, release, hash, err));
    for (int each = FX_OLDEST_RELEASE; origin == FX_RELEASE_GUESSED && each < (int)release;
         each++) {
        fx_label other;
        FX_TRY(hash_for(source, (fx_release)each, &other, err));
        if (!fx_streq(hash->text, other.text))
            return fx_fail_with_hint(
                err, FX_ERR_DATA,
                FX_HINT("put a line such as 'openfl==%s' in the workspace's " FX_REQUIREMENTS
                        ", or give %s",
                        fx_requirements_version(release).text, fx_option("openfl")),
                "the hash of '%s' depends on the release of OpenFL, which is neither installed nor "
                "named in " FX_REQUIREMENTS,
                source->path);
    }
    return FX_OK;
}

fx_status fx_plan_auto_port(fx_plan *plan, const char *host, unsigned *port, fx_error *err)
{
    fx_entry *address = fx_node_entry(fx_node_find(plan->root, "network.settings"), "agg_addr");
    if (address && fx_streq(address->value->text, "auto")) {
        const char *copy = fx_arena_strdup(&plan->arena, host);
        fx_node *resolved = copy ? fx_node_new_text(&plan->arena, copy, address->value->at) : NULL;
        if (!resolved)
            return fx_out_of_memory(err);
        address->value = resolved;
    }
    fx_label hash;
    FX_TRY(fx_plan_hash(plan, &hash, err));
    hash.text[PORT_DIGITS] = '\0';
    *port = FIRST_AUTO_PORT + (unsigned)(strtoul(hash.text, NULL, 16) % AUTO_PORTS);
    return FX_OK;
}
