import { childInput } from '../child.js';
import { serve } from '../contenders/ours.js';

process.send!(await serve(childInput()));
