// The stacks as a tree of functions, at one level of frames. It has no weights, and so serves every selection.

import type { FrameKind, Stored, StoredFrame } from "./stored";

export const LEVELS = ["all", "script", "native"] as const;
export type Level = (typeof LEVELS)[number];

export interface Func {
    name: string;
    kind: FrameKind;
}

export const ROOT = 0;
/** The stored frames' functions follow these. */
const [ALL, NATIVE_CODE, SCRIPT] = [0, 1, 2];

const NATIVE_KINDS: FrameKind[] = ["native", "inlined", "kernel"];

const UNRECORDED_INLINING = "[unrecorded inlining]";

const isScript = ({ name, kind }: Func): boolean => kind === "jit" && /(:\d+\)| \[C\])$/.test(name);

/** Many stored frames are places in one function. A function has the same number at every level. */
export class Functions {
    readonly all: Func[] = [
        { name: "all", kind: "task" },
        { name: "[native code]", kind: "marker" },
        { name: "[script]", kind: "marker" },
    ];
    /** This is by stored node. */
    readonly ofNode: number[];

    constructor(stored: Stored) {
        const known = new Map<string, number>();
        const intern = (name: string, kind: FrameKind): number => {
            const key = `${kind} ${name}`;
            if (!known.has(key)) known.set(key, this.all.push({ name, kind }) - 1);
            return known.get(key)!;
        };
        const ofFrame = stored.frames.map(({ name, kind, source }: StoredFrame) => {
            if (source && stored.shows_lines && kind !== "jit") name += ` (${source[0].split("/").pop()}:${source[1]})`;
            return intern(name, kind);
        });
        // Each mark is named after its caller, as in `src/profile/inlining.rs`.
        this.ofNode = stored.node_frames.map((frame, at) => {
            const [{ name, kind }, caller] = [this.all[ofFrame[frame]], stored.callers[at]];
            if (name !== UNRECORDED_INLINING || caller === ROOT) return ofFrame[frame];
            return intern(`${name} in ${this.all[ofFrame[stored.node_frames[caller - 1]]].name}`, kind);
        });
    }
}

export class Tree {
    /** These are by node. A caller comes before its callees. */
    readonly callers = [ROOT];
    readonly funcs = [ALL];
    readonly firstCallees = [ROOT];
    readonly nextSiblings = [ROOT];
    /** No caller is of the same function, so its total counts towards the function's. */
    readonly isOutermost: Uint8Array;
    /** These are by bin. */
    readonly stacks: number[];
    readonly owners: number[];

    /** The levels follow `src/profile/levels.rs`. */
    constructor(
        stored: Stored,
        readonly functions: Functions,
        level: Level,
    ) {
        const known = new Map<number, number>();
        const callee = (caller: number, func: number): number => {
            // Most nodes have only one callee, which needs no table.
            const last = this.firstCallees[caller];
            if (last === ROOT) return this.add(caller, func);
            if (this.funcs[last] === func) return last;
            known.set(caller * functions.all.length + this.funcs[last], last);
            const key = caller * functions.all.length + func;
            return known.get(key) ?? this.add(caller, func);
        };
        const moved = [ROOT];
        stored.callers.forEach((old, at) => {
            const [caller, id] = [moved[old], functions.ofNode[at]];
            const func = functions.all[id];
            if (level === "script" && NATIVE_KINDS.includes(func.kind)) moved.push(caller);
            else if (level !== "native" || !isScript(func)) moved.push(callee(caller, id));
            else moved.push(this.funcs[caller] === SCRIPT ? caller : callee(caller, SCRIPT));
        });
        const place = (old: number): number => {
            const isBare = level === "script" && old !== ROOT && this.func(moved[old]).kind === "task";
            return isBare ? callee(moved[old], NATIVE_CODE) : moved[old];
        };
        [this.stacks, this.owners] = [stored.stacks.map(place), stored.owners.map(place)];
        this.isOutermost = this.outermost();
    }

    func(node: number): Func {
        return this.functions.all[this.funcs[node]];
    }

    private add(caller: number, func: number): number {
        this.callers.push(caller);
        this.firstCallees.push(ROOT);
        this.nextSiblings.push(this.firstCallees[caller]);
        return (this.firstCallees[caller] = this.funcs.push(func) - 1);
    }

    private outermost(): Uint8Array {
        const [result, timesOpen] = [new Uint8Array(this.funcs.length), new Uint32Array(this.functions.all.length)];
        for (let node = this.firstCallees[ROOT]; node !== ROOT; ) {
            result[node] = Number(timesOpen[this.funcs[node]]++ === 0);
            let next = this.firstCallees[node];
            for (; next === ROOT && node !== ROOT; node = this.callers[node]) {
                timesOpen[this.funcs[node]]--;
                next = this.nextSiblings[node];
            }
            node = next;
        }
        return result;
    }
}
