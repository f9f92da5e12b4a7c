// The JSON that the server sends. Only the type checker reads this file.

/** @typedef {"good" | "bad"} Verdict */

/**
 * @typedef {object} Summary
 * @property {string} id
 * @property {string} title
 * @property {string} source
 * @property {string | null} model
 * @property {string[]} tags
 * @property {string} updated
 * @property {number} message_count
 * @property {number} tool_call_count
 * @property {Verdict | null} rating
 * @property {Verdict | null} judge
 * @property {string[]} faults
 */

/** @typedef {{ total: number, trajectories: Summary[] }} Listing */
/** @typedef {{ total: number, inbox: number, pairs: number, models: string[], sources: string[], tags: string[] }} Facets */

/**
 * @typedef {object} Rating
 * @property {number} id
 * @property {string} turn
 * @property {"turn" | "trajectory"} scope
 * @property {Verdict} rating
 * @property {{ kind: "person" | "judge", name: string }} rater
 * @property {string | null} note
 * @property {string | null} correction
 * @property {string} at
 */

/**
 * @typedef {object} Turn
 * @property {string} id
 * @property {string} [model]
 * @property {string} [finish_reason]
 * @property {string} [error]
 * @property {number} [latency_ms]
 * @property {{ prompt_tokens: number, completion_tokens: number, cached_tokens?: number }} [usage]
 */

/** @typedef {{ name: string, arguments: Record<string, unknown> | string, result: string | null }} Call */

/**
 * @typedef {object} Step
 * @property {"system" | "user" | "assistant" | "tool"} role
 * @property {string} text
 * @property {string | null} html Null if the text is to be shown as it is.
 * @property {string | null} reasoning
 * @property {Call[]} calls
 * @property {Turn | null} turn Null unless it is a reply, and in a blind comparison.
 */

/**
 * @typedef {object} Contents
 * @property {string | null} system
 * @property {string[]} tools
 * @property {Step[]} steps
 * @property {{ beside: string | null, steps: Step[] }[]} branches
 * @property {Rating[]} ratings
 * @property {{ chosen: string, rejected: string }[]} preferences
 */

/** @typedef {Summary & Contents} Reading */
/** @typedef {{ id: number, system: string | null, context: Step[], sides: { turn: string, reply: Step }[] }} Comparison */
/** @typedef {{ judge: string, both_good: number, both_bad: number, lenient: number, harsh: number }} Agreement */
/** @typedef {{ n: number, success: number, low: number, high: number }} Score */

/**
 * @typedef {object} Run
 * @property {string} run_id
 * @property {string} status
 * @property {number} step
 * @property {number} planned_steps
 * @property {string} created
 * @property {string} method
 * @property {string} env
 * @property {string} model
 * @property {string | null} adapter
 * @property {number} train_s
 * @property {Score | null} before
 * @property {Score | null} after
 * @property {string | null} error
 */

/** @typedef {{ title: string, latest: number, svg: string }} Chart */

/** @typedef {{ adapter: string | null, base_model: string }} Live */

/**
 * @typedef {object} Adapter
 * @property {string} name
 * @property {string} base_model
 * @property {boolean} live
 * @property {{ run_id: string, method: string, created: string, ratings: number } | null} origin
 */

/**
 * Two models on the same prompts.
 * @typedef {{ scorer: string, before: number | null, after: number | null }
 *   & Record<"n" | "wins" | "losses" | "ties", number>} Trial
 */

/**
 * @typedef {Record<"prompt" | "answer" | "before" | "after", string>
 *   & Record<"before_score" | "after_score", number>} Replies
 */

/**
 * @typedef {object} Decision
 * @property {string} outcome
 * @property {string} at
 * @property {Live} candidate
 * @property {string} reason
 * @property {string | null} next
 * @property {(Trial & { waiting: number }) | null} evidence
 * @property {Trial[]} guards
 * @property {Replies[]} examples
 */

/** @typedef {{ live: Live, adapters: Adapter[], decisions: Decision[] }} Gate */

/**
 * @typedef {object} Job
 * @property {boolean} running
 * @property {string} stage
 * @property {number} done
 * @property {number | null} total
 * @property {string[]} log
 * @property {string | null} error
 * @property {{ upstream: (Trial & { models: string[], switch: string }) | null, next: string | null } | null} result
 */

/** @typedef {{ job: Job | null, plan: [string, string][] | null }} Turning */

/**
 * @typedef {object} Effort
 * @property {string} model
 * @property {string | null} endpoint
 * @property {number} reward
 * @property {number} turns
 * @property {number} tool_errors
 * @property {number | null} tokens
 * @property {number | null} latency_s
 * @property {{ difference: number, low: number, high: number } | null} versus_first
 */

/** @typedef {Score & Effort} Standing */
/** @typedef {{ id: string, env: string, created: string, models: Standing[], unpaired: number }} Contest */
/** @typedef {{ role: string, content: string, tool_calls?: { name: string, arguments: unknown }[] }} Said */

/**
 * @typedef {object} Attempt
 * @property {number} reward
 * @property {boolean} success
 * @property {boolean} truncated
 * @property {Said[]} messages
 * @property {number | null} parts_at
 */

/** @typedef {{ prompt: string, answer: string, attempts: Attempt[] }} Case */

/**
 * @typedef {object} Health
 * @property {string | null} upstream
 * @property {string | null} model
 * @property {{ failed: number, error: string | null }} recording
 * @property {{ route: string, count: number }[]} unrecorded
 */

/**
 * What a view is given. It draws into `root`, and stops listening and polling on `signal`.
 * @typedef {{ root: HTMLElement, id: string, query: URLSearchParams, signal: AbortSignal }} Place
 */

export {};
