/* Rules for a class or a task's function that the workspace's Python plainly lacks. This is no
 * parser: a name that occurs anywhere in the code is taken to be defined. */
#include <ctype.h>

#include "plans/check/check.h"

/* Each task costs a pass over a file, so the checks stop here, far beyond any real plan. */
enum { MOST_TASKS = 100 };

static const char class_sections[] = "aggregator collaborator assigner task_runner data_loader "
                                     "compression_pipeline straggler_handling_policy "
                                     "federated_flow";
/* With any of these, code can make names that it never spells out. */
static const char dynamic_words[] = "globals locals vars exec eval setattr modules __dict__ "
                                    "__getattr__ __getattribute__ __setattr__ __new__ __class__ "
                                    "__bases__ TASK_REGISTRY";
/* Every method of OpenFL's runners that can serve as a task. */
static const char *const stock_functions[] = {"train_task", "validate_task", "train", "validate",
                                              "train_batches"};

static size_t string_length(const char *text)
{
    size_t quotes = text[1] == text[0] && text[2] == text[0] ? 3 : 1, i = quotes;
    for (; text[i] && (quotes == 3 || text[i] != '\n'); i++) {
        if (strncmp(text + i, text, quotes) == 0)
            return i + quotes;
        i += text[i] == '\\' && text[i + 1];
    }
    return i;
}

/* A template's module, with spaces in the place of comments and strings; or NULL. */
static const char *read_code(fx_check *c, const char *template, fx_arena *arena)
{
    const char *text = fx_read_module(c, template, arena);
    char *code = text ? fx_arena_copy(arena, text, strlen(text)) : NULL;
    c->out_of_memory |= text && !code;
    for (char *at = code; at && (at = strpbrk(at, "#'\""));)
        memset(at, ' ', *at == '#' ? strcspn(at, "\n") : string_length(at));
    return code;
}

typedef struct {
    const char *start, *end;
    fx_label name, previous;
} word;

static bool is_letter(char letter)
{
    return isalnum((unsigned char)letter) || letter == '_' || (unsigned char)letter > 127;
}

/* Start with `end` at the code. */
static bool next_word(word *w)
{
    for (w->start = w->end; *w->start && !is_letter(*w->start);)
        w->start++;
    for (w->end = w->start; is_letter(*w->end);)
        w->end++;
    size_t length = FX_MIN((size_t)(w->end - w->start), sizeof w->name.text - 1);
    w->previous = w->name;
    memcpy(w->name.text, w->start, length);
    w->name.text[length] = '\0';
    return length > 0;
}

static char letter_after(const word *w)
{
    return w->end[strspn(w->end, " \t\n\\")];
}

static bool is_dynamic(const word *w, const char *code)
{
    if (fx_streq(w->name.text, "import"))
        return letter_after(w) == '*';
    if (fx_streq(w->name.text, "eval") && w->start > code && w->start[-1] == '.')
        return false; /* PyTorch's method. */
    return fx_word_in(w->name.text, dynamic_words);
}

/* True if nothing in the code could supply the name. Offers what follows `keyword` to `nearest`. */
static bool lacks(fx_check *c, const char *code, const char *keyword, fx_suggestion *nearest)
{
    if (strlen(nearest->word) >= sizeof(fx_label) - 1)
        return false;
    for (word w = {.end = code}; next_word(&w);) {
        if (fx_streq(w.name.text, nearest->word) || is_dynamic(&w, code))
            return false;
        if (!fx_streq(w.previous.text, keyword))
            continue;
        fx_suggest(nearest, w.name.text);
        if (nearest->best == w.name.text)
            nearest->best = fx_check_text(c, "%s", w.name.text);
    }
    return true;
}

static void check_class(fx_check *c, const fx_node *template)
{
    fx_arena arena = {0};
    const char *code = read_code(c, fx_node_text(template), &arena);
    fx_suggestion nearest = {.word = code ? strrchr(template->text, '.') + 1 : ""};
    if (code && lacks(c, code, "class", &nearest))
        fx_add_finding(c, FX_ERROR, FX_RULE_MISSING_SOURCE, template->at,
                       fx_check_suggest(c, &nearest, "correct the name, or define it"),
                       "'%s' cannot be imported: %s.py has no '%s'", template->text,
                       fx_module_path(c, template->text), nearest.word);
    fx_arena_release(&arena);
}

/* A base class may have any function, so only one that is close to a known name is reported. */
static void check_function(fx_check *c, const fx_node *function, const char *code)
{
    fx_suggestion nearest = {.word = function->text};
    for (size_t i = 0; i < FX_COUNT(stock_functions); i++) {
        if (fx_streq(stock_functions[i], function->text))
            return;
        fx_suggest(&nearest, stock_functions[i]);
    }
    if (lacks(c, code, "def", &nearest) && nearest.best)
        fx_add_finding(
            c, FX_WARNING, FX_RULE_MISSING_SOURCE, function->at, fx_check_suggest(c, &nearest, ""),
            "%s.py has no function '%s'; unless a base class has, each site fails at the task",
            fx_module_path(c, fx_check_runner(c)), function->text);
}

static void check_functions(fx_check *c, const fx_node *tasks)
{
    fx_arena arena = {0};
    const char *code = read_code(c, fx_check_runner(c), &arena);
    for (size_t i = 0; code && i < tasks->count && i < MOST_TASKS; i++) {
        const fx_node *function = fx_node_get(tasks->entries[i].value, "function");
        if (fx_node_text(function) && fx_check_is_assigned(c, tasks->entries[i].key))
            check_function(c, function, code);
    }
    fx_arena_release(&arena);
}

void fx_check_python(fx_check *c)
{
    const fx_node *root = c->plan->root, *tasks = fx_node_get(root, "tasks");
    if (c->mode == FX_MODE_INTERACTIVE)
        return; /* Its classes arrive as objects. */
    for (size_t i = 0; i < root->count; i++)
        if (fx_word_in(root->entries[i].key->text, class_sections))
            check_class(c, fx_node_get(root->entries[i].value, "template"));
    check_class(c,
                fx_node_get(fx_check_setting(c, "aggregator", "log_metric_callback"), "template"));
    if (c->mode != FX_MODE_TASK_RUNNER || !fx_node_is(tasks, FX_NODE_MAP))
        return;
    for (size_t i = 0; i < tasks->count && i < MOST_TASKS; i++)
        check_class(c, fx_node_find(tasks->entries[i].value, FX_AGGREGATION_ROLE ".template"));
    if (fx_check_class_of(c, "collaborator"))
        check_functions(c, tasks);
}
