// Import this first: it moves the wall clock of the whole process by the `skew` setting.
const { skew } = JSON.parse(process.argv[2]!) as { skew: number };
const trueNow = Date.now;

Date.now = () => trueNow() + skew;
globalThis.Date = new Proxy(Date, {
  construct: (date, args) => Reflect.construct(date, args.length > 0 ? args : [Date.now()]) as Date,
});
