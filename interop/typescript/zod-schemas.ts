// Prints the schemas that zod makes of some usual models, as a JSON object by name.

import { z } from "zod";

const priority = z.enum(["low", "normal", "high", "urgent"]);
const ticket = z.object({
  priority,
  author: z.email().nullable(),
  opened: z.iso.datetime({ offset: true }),
  get parent() {
    return ticket.optional();
  },
});
const watch = z.object({ priority: z.union([priority, z.array(priority)]).nullish(), author: z.string().nullish() });
const union = z.discriminatedUnion("priority", [
  ticket.extend({ priority: z.literal("high") }),
  z.object({ priority: z.literal("low") }),
]);

console.log(
  JSON.stringify({
    watch: z.toJSONSchema(watch, { io: "input" }),
    recursive: z.toJSONSchema(ticket),
    named: z.toJSONSchema(ticket.meta({ id: "Ticket" }), { reused: "ref" }),
    union: z.toJSONSchema(union),
    "draft-7": z.toJSONSchema(ticket, { target: "draft-7" }),
  }),
);
